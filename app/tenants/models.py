from datetime import date, datetime
from decimal import Decimal

from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_counter_column,
    build_created_at_column,
    build_json_column,
    build_timestamp_column,
)
from app.core.ids import generate_secret


class Tenant(SQLModel, table=True):
    __tablename__ = "tenants"

    id: str = Field(primary_key=True)
    weight: float
    monthly_budget_usd: Decimal | None
    user_monthly_budget_usd: Decimal | None
    max_unfinished_runs: int
    cors_origins: list[str] = build_json_column(default_factory=list)
    simulated: bool = Field(False, sa_column_kwargs={"server_default": "false"})
    salt: str = Field(default_factory=generate_secret, repr=False)
    created_at: datetime = build_created_at_column()


class Tombstone(SQLModel, table=True):
    """A recent erasure of a user or a tenant."""

    __tablename__ = "tombstones"

    tenant_id: str = Field(primary_key=True)
    subject: str = Field(primary_key=True)
    """A salted digest of the user id, or empty for the whole tenant."""
    erased_at: datetime = build_timestamp_column()
    pseudonym_key: str | None = Field(repr=False)
    """A random key, kept only until the erasure completes, so that a retry uses the same key."""
    month: date | None
    spent_usd: Decimal = build_counter_column()
    """The user's spend in `month` before the erasure. It still counts toward their budget."""
