"""Settings and limits of the control API. An update changes only the fields that it sets."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveInt

from app.simulator.catalog import Tier

BucketName = Literal["requests", "input_tokens", "output_tokens", "tokens", "daily_tokens"]
SpendCap = Literal["enforced", "contract", "specified"]
Seconds = Annotated[float, Field(ge=0)]
Rate = Annotated[float, Field(gt=0)]


class PartialUpdateModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def merge(self, change: Self) -> Self:
        changed_fields = {name: getattr(change, name) for name in change.model_fields_set}
        return self.model_copy(update=changed_fields)


class Settings(PartialUpdateModel):
    """The simulator's behaviour for one API key."""

    # The account. By default, each key has its own organization and workspace.
    organization: str | None = None
    workspace: str | None = None
    revoked: bool = False
    spend_cap_usd: Annotated[Decimal, Field(ge=0)] | None = None
    spend_cap_kind: SpendCap = "enforced"
    rate_limit_headers: bool = True
    record_requests: bool = False
    # If set, the key is an AWS access key id, and request signatures are verified.
    aws_secret_key: str | None = None
    # The endpoint's context window, where it is smaller than the model's.
    context_window: PositiveInt | None = None
    # Image and document URLs that fail to download. The simulator never fetches a URL.
    dead_urls: list[str] = []

    # Unscripted replies.
    tool_calls: NonNegativeInt = 1
    parallel_tools: PositiveInt = 1
    output_tokens: PositiveInt | None = None
    deltas: PositiveInt | None = None
    thinking_tokens: NonNegativeInt = 24

    # Timing.
    instant: bool = False
    delay: Seconds = 0.6
    deltas_per_second: Rate = 25
    tokens_per_delta: PositiveInt = 3


class Ramp(PartialUpdateModel):
    """Limits each minute to the recent peak minute plus `step` tokens, and at least `floor`."""

    floor: PositiveInt
    step: PositiveInt


class Limits(PartialUpdateModel):
    """The rate limits of an organization. Omitted limits default to those of `tier`."""

    tier: Tier = "scale"
    requests_per_minute: PositiveInt | None = None
    input_tokens_per_minute: PositiveInt | None = None
    output_tokens_per_minute: PositiveInt | None = None
    # Bedrock's combined quota, which replaces the input and output limits.
    tokens_per_minute: PositiveInt = 6_000_000
    tokens_per_day: PositiveInt | None = None  # Bedrock only
    # The capacity of the request bucket, if less than `requests_per_minute`.
    request_burst: PositiveInt | None = None
    # The initial level of the buckets, as a fraction of their capacity.
    fill: Annotated[float, Field(ge=0, le=1)] = 1
    input_ramp: Ramp | None = None
    output_ramp: Ramp | None = None
