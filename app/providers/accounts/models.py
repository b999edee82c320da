from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlmodel import Field, SQLModel

from app.billing.schemas import Premium
from app.core import clock
from app.core.columns import (
    build_boolean_column,
    build_counter_column,
    build_created_at_column,
    build_json_column,
    build_timestamp_column,
)
from app.providers.bedrock import BEDROCK_BUCKETS, Bedrock
from app.providers.rate_limits import USAGE_DIMENSIONS, Bucket

NOT_SUSPENDED: dict[str, Any] = {
    "set_aside_reason": None,
    "set_aside_until": None,
    "set_aside_message": None,
    "probe_model": None,
    "probe_at": None,
    "probe_count": 0,
}


class Account(SQLModel, table=True):
    __tablename__ = "accounts"

    id: str = Field(primary_key=True)
    kind: str
    encrypted_key: str = Field(repr=False)
    base_url: str
    aws: dict[str, Any] | None = build_json_column()
    models: list[str] | None = build_json_column()
    limits: dict[str, Any] = build_json_column()
    ramp: dict[str, Any] = build_json_column()
    reserved: bool = False
    diagnostics: bool = False
    organization: str | None = None
    is_organization_learned: bool = build_boolean_column(default=False)
    refuses_refresh: bool = False
    set_aside_reason: str | None = None
    set_aside_until: datetime | None = build_timestamp_column()
    set_aside_message: str | None = None
    probe_model: str | None = None
    probe_at: datetime | None = build_timestamp_column()
    probe_count: int = build_counter_column()
    saved_at: datetime = build_timestamp_column()
    created_at: datetime = build_created_at_column()

    def is_allowed_by(self, account_ids: Sequence[str] | None) -> bool:
        """Whether an agent with this `accounts` setting may use it."""
        return not self.reserved if account_ids is None else self.id in account_ids

    @property
    def version(self) -> str:
        return self.saved_at.astimezone(UTC).strftime("%Y%m%d%H%M%S%f")

    @property
    def bedrock(self) -> Bedrock | None:
        return Bedrock.model_construct(**self.aws) if self.aws else None

    @property
    def buckets(self) -> tuple[Bucket, ...]:
        return BEDROCK_BUCKETS if self.aws else USAGE_DIMENSIONS

    def get_premium(self, model: str) -> Premium | None:
        return bedrock.get_premium(model) if (bedrock := self.bedrock) else None

    @property
    def set_aside(self) -> str | None:
        """The reason for the account's current suspension, or None if it is not suspended."""
        has_expired = self.set_aside_until is not None and self.set_aside_until <= clock.now()
        return None if has_expired else self.set_aside_reason
