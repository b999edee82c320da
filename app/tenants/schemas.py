from datetime import datetime
from typing import Annotated

from pydantic import Field

from app.core.schemas import Amount, RequestModel, ResponseModel, Usd

Origin = Annotated[str, Field(pattern=r"^https?://[a-z0-9.-]{1,253}(:[0-9]{1,5})?$")]


class TenantPut(RequestModel):
    weight: float = Field(1, ge=0.001, le=1_000_000)
    """The tenant's share of a contended quota, relative to other tenants."""
    monthly_budget_usd: Amount | None = Field(None, examples=[500])
    user_monthly_budget_usd: Amount | None = Field(None, examples=[20])
    """The budget of each of the tenant's users."""
    max_unfinished_runs: int = Field(5000, ge=0, le=1_000_000)
    simulated: bool = False
    """Its cost is simulated, so the operator's usage reports exclude it by default."""


class OwnSettings(RequestModel):
    """The settings that a tenant manages itself."""

    cors_origins: list[Origin] = Field(max_length=100, examples=[["https://app.example.com"]])
    """The origins that may call the API from a browser: scheme, host and optional port."""


class TenantView(ResponseModel):
    id: str
    weight: float
    monthly_budget_usd: Usd | None
    user_monthly_budget_usd: Usd | None
    max_unfinished_runs: int
    cors_origins: list[str]
    simulated: bool
    created_at: datetime
