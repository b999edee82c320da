from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any, Literal

from sqlalchemy import BigInteger, Index
from sqlmodel import Field, SQLModel

from app.billing.tokens import TokenCounts
from app.core.columns import (
    build_json_column,
    build_partial_index,
    build_serial_column,
    build_timestamp_column,
)


@dataclass(frozen=True, slots=True)
class CallCost:
    model: str
    tokens: TokenCounts
    cost_usd: Decimal
    estimated: bool = False


MissCause = Literal[
    "first_use",
    "version_changed",
    "expired",
    "route_moved",
    "compacted",
    "under_minimum",
    "not_marked",
    "unexplained",
]

Purpose = Literal["step", "compaction", "refresh", "check"]

_CLOSED = "ended_at IS NOT NULL"


class CallAttribution(SQLModel):
    """The columns of a cost record that do not change when it is closed."""

    id: str = Field(primary_key=True)
    tenant_id: str
    user_id: str | None
    key_id: str | None
    agent: str
    agent_version: int
    agent_owner: str
    session_id: str | None
    run_id: str | None
    step: int | None
    purpose: str
    account_id: str
    started_at: datetime = build_timestamp_column()


class CostRecord(CallAttribution):
    """Opened with an estimate before the call is sent, and closed with the reported usage.

    It has no foreign keys and no content, so erasures and deletions do not affect it.
    """

    model: str
    request_id: str | None = None
    outcome: str = "open"
    estimated: bool = True
    input_tokens: int = 0
    cache_write_5m_tokens: int = 0
    cache_write_1h_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0
    cost_usd: Decimal = Decimal(0)
    shared_tokens: int = 0
    expected_read_tokens: int = 0
    miss_cause: str | None = None
    provider_miss_reason: str | None = None
    saved_usd: Decimal = Decimal(0)
    lost_usd: Decimal = Decimal(0)
    ended_at: datetime | None = build_timestamp_column()

    @property
    def cache_write_tokens(self) -> int:
        return self.tokens.cache_write

    @property
    def tokens(self) -> TokenCounts:
        return TokenCounts(
            self.input_tokens,
            self.cache_write_5m_tokens,
            self.cache_write_1h_tokens,
            self.cache_read_tokens,
            self.output_tokens,
        )

    def apply_cost(self, cost: CallCost) -> None:
        self.model = cost.model
        self.estimated = cost.estimated
        self.input_tokens = cost.tokens.input
        self.cache_write_5m_tokens = cost.tokens.cache_write_5m
        self.cache_write_1h_tokens = cost.tokens.cache_write_1h
        self.cache_read_tokens = cost.tokens.cache_read
        self.output_tokens = cost.tokens.output
        self.cost_usd = cost.cost_usd


class Call(CostRecord, table=True):
    __tablename__ = "calls"
    __table_args__ = (
        Index("calls_by_time", "ended_at"),
        build_partial_index("calls_by_tenant", "tenant_id", "ended_at", where=_CLOSED),
        build_partial_index(
            "calls_by_user", "user_id", "ended_at", where=f"user_id IS NOT NULL AND {_CLOSED}"
        ),
        build_partial_index("calls_by_session", "session_id", where=_CLOSED),
        build_partial_index("calls_by_run", "run_id", where=_CLOSED),
        build_partial_index("calls_by_cost", "cost_usd", where=_CLOSED),
    )


class Spend(SQLModel, table=True):
    """A user's monthly spend, or the tenant's if `user_id` is empty. Used for budgets."""

    __tablename__ = "spend"

    tenant_id: str = Field(primary_key=True)
    user_id: str = Field(primary_key=True)
    month: date = Field(primary_key=True)
    cost_usd: Decimal
    noticed_usd: Decimal | None
    """The budget amount in the last webhook event. Negated if that event was only a warning."""


class _Rollup(SQLModel):
    """Aggregates of the calls that ended within `hours` after `starts_at`."""

    hours: int
    starts_at: datetime = build_timestamp_column()
    tenant_id: str
    calls: int = Field(sa_type=BigInteger)


class _SpendingRollup(_Rollup):
    estimated_calls: int = Field(sa_type=BigInteger)
    input_tokens: int = Field(sa_type=BigInteger)
    cache_read_tokens: int = Field(sa_type=BigInteger)
    cache_write_tokens: int = Field(sa_type=BigInteger)
    output_tokens: int = Field(sa_type=BigInteger)
    cost_usd: Decimal


# Per-user sums have a separate table, because `user_id` would multiply this table's row count.
class UsageRollup(_SpendingRollup, table=True):
    __tablename__ = "usage_rollups"
    __table_args__ = (Index("usage_rollups_by_block", "hours", "starts_at", "tenant_id"),)

    pk: int = build_serial_column()
    agent: str
    agent_version: int
    agent_owner: str = Field(sa_column_kwargs={"server_default": ""})
    key_id: str | None
    account_id: str
    model: str
    purpose: str


class UserRollup(_SpendingRollup, table=True):
    __tablename__ = "user_rollups"
    __table_args__ = (Index("user_rollups_by_block", "hours", "starts_at", "tenant_id"),)

    pk: int = build_serial_column()
    user_id: str | None


class CacheRollup(_Rollup, table=True):
    __tablename__ = "cache_rollups"
    __table_args__ = (Index("cache_rollups_by_block", "hours", "starts_at", "tenant_id"),)

    pk: int = build_serial_column()
    agent: str
    agent_version: int
    agent_owner: str
    purpose: str
    miss_cause: str | None
    step: int | None
    prompt: int = Field(sa_type=BigInteger)
    read: int = Field(sa_type=BigInteger)
    shared: int = Field(sa_type=BigInteger)
    shared_read: int = Field(sa_type=BigInteger)
    saved: Decimal
    lost: Decimal
    cost: Decimal


class RollupProgress(SQLModel, table=True):
    """A single row. The rollups include every call that ended before `rolled_until`."""

    __tablename__ = "rollup_progress"

    id: bool = Field(primary_key=True)
    rolled_until: datetime = build_timestamp_column()


class PriceEntry(SQLModel, table=True):
    """A price that the operator added to the built-in table."""

    __tablename__ = "prices"

    model: str = Field(primary_key=True)
    effective_from: datetime = build_timestamp_column(primary_key=True)
    terms: dict[str, Any] = build_json_column()
