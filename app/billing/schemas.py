from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, Self

from pydantic import AliasChoices, Field

from app.billing.tokens import Usage
from app.core.schemas import Amount, ModelId, RequestModel, ResponseModel, Usd, UtcDatetime


class Totals(Usage):
    calls: int
    estimated_calls: int
    """The number of calls whose cost the provider never confirmed."""
    cost_usd: Usd


class Group(Totals):
    key: str
    """The group's value. Two groupings are joined with a slash. An ambiguous value is prefixed with
    the tenant.
    """
    keys: dict[str, str]
    """The group's value for each grouping. For the operator, it also has the `tenant` that owns the
    user or the agent.
    """
    start: datetime | None = None
    """The start of the interval, in a time series."""


class Summary(ResponseModel):
    since: datetime = Field(serialization_alias="from")
    until: datetime = Field(serialization_alias="to")
    totals: Totals
    groups: list[Group]
    """Sorted by time, then by descending cost."""


class CallView(Usage):
    id: str
    tenant_id: str
    user: str | None = Field(validation_alias=AliasChoices("user_id", "user"))
    key_id: str | None
    agent: str
    agent_version: int
    session_id: str | None
    run_id: str | None
    step: int | None
    purpose: str
    model: str
    account_id: str
    request_id: str | None
    """The provider's id for the request."""
    outcome: str
    """The reply's stop reason, or why there was no reply."""
    estimated: bool
    cache_write_5m_tokens: int
    cache_write_1h_tokens: int
    cost_usd: Usd
    expected_read_tokens: int
    """The tokens that the call would have read from the cache with no miss."""
    saved_usd: Usd
    """The saving compared with no caching."""
    lost_usd: Usd
    """The extra cost compared with no cache miss."""
    miss_cause: str | None
    provider_miss_reason: str | None
    started_at: datetime
    ended_at: datetime


Premium = Literal["regional", "us_gov"]

_US_GOV_MULTIPLIER = Decimal("1.2")


class Rates(RequestModel):
    """USD per million tokens."""

    input: Amount = Field(examples=[2])
    cache_write_5m: Amount = Field(examples=[2.5])
    cache_write_1h: Amount = Field(examples=[4])
    cache_read: Amount = Field(examples=[0.1])
    output: Amount = Field(examples=[10])

    def scale_by(self, factor: Decimal) -> Self:
        return self.model_copy(
            update={name: getattr(self, name) * factor for name in Rates.model_fields}
        )


class LongContext(Rates):
    above_tokens: int = Field(ge=1, le=10**9)
    """If the prompt exceeds this size, including cached tokens, these rates apply to the entire
    call.
    """


class Multipliers(RequestModel):
    """`batch`, `us` and `fast` apply when the provider's usage report says so. They stack."""

    batch: Amount = Decimal("0.5")
    us: Amount = Decimal("1.1")
    fast: Amount = Decimal(2)
    regional: Amount = Decimal("1.1")
    """Applies on Bedrock outside the global inference profile, and replaces `us`."""


class PricePut(Rates):
    effective_from: UtcDatetime | None = None
    """Defaults to now. The cost of earlier calls does not change."""
    long_context: LongContext | None = None
    multipliers: Multipliers = Multipliers()
    web_search: Amount = Decimal("0.01")
    """USD per search."""
    context_window: int = Field(1_000_000, ge=1000, le=10**9)
    max_output_tokens: int = Field(128_000, ge=1, le=10**7)
    min_cached_tokens: int = Field(512, ge=0, le=10**7)
    rate_group: ModelId | None = None
    """Models in the same group share rate-limit buckets. By default each model has its own."""
    burndown: float = Field(10, gt=0, le=1000)
    """The number of Bedrock quota tokens that one output token consumes."""


class Price(PricePut):
    """A model's prices and limits from a given date."""

    model: ModelId
    effective_from: UtcDatetime = datetime(1970, 1, 1, tzinfo=UTC)

    def with_premium(self, premium: Premium) -> Self:
        factor = _US_GOV_MULTIPLIER if premium == "us_gov" else self.multipliers.regional
        price = self.scale_by(factor)
        if self.long_context:
            price.long_context = self.long_context.scale_by(factor)
        price.multipliers = self.multipliers.model_copy(update={"us": Decimal(1)})
        return price
