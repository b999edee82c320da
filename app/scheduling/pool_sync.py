"""The typed interface to the Redis script in `lua/`.

The field names are shared with the script and stored in Redis, so old and new workers must agree on
them.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, NotRequired

import orjson
from pydantic import BaseModel, BeforeValidator
from redis.asyncio import Redis
from typing_extensions import TypedDict

from app.caching.diagnosis import ColdPrefixReason
from app.providers.bucket_costs import BucketCost, QuotaUsage, create_zero_usage
from app.providers.rate_limits import Bucket
from app.providers.route import Route
from app.providers.token_estimates import ContentSize, TokenEstimator
from app.scheduling.wait_estimates import BucketState, QueuedCall, StallReason, WaitEstimate

# Lua has a single table type, so an empty list is encoded as `{}`.
type LuaList[T] = Annotated[list[T], BeforeValidator(lambda value: value or [])]

_SCRIPT = "\n".join(
    (Path(__file__).parent / "lua" / f"{part}.lua").read_text()
    for part in ("state", "buckets", "queue", "sync")
)


class SharedPrefix(TypedDict):
    key: str
    size: ContentSize
    seconds: int


class QueueEntry(TypedDict):
    """A call that is waiting for admission."""

    id: str
    weight: float
    size: ContentSize
    cached: int
    """The tokens that its session's last call left in the cache, until `cached_until`."""
    cached_until: float
    prefixes: list[SharedPrefix]
    output: float
    max_output: int
    calls_left: float


class ReservationData(TypedDict):
    id: str
    at: float
    draw: QuotaUsage
    held: dict[Bucket, float]
    """The amount reserved from each bucket."""
    marks: dict[Bucket, float]
    """Each bucket's cumulative granted amount, including this reservation."""
    cached: float
    writes: LuaList[str]
    """The keys of the cold prefixes that this call writes, and that other calls wait for."""
    coldness: NotRequired[ColdPrefixReason]


class RateLimitRejection(TypedDict):
    reason: StallReason
    seconds: float
    is_exact: bool
    """Whether `seconds` is the provider's `retry-after` value."""
    need: float
    may_be_stray: bool
    bucket: NotRequired[Bucket]
    step: NotRequired[int]


@dataclass
class UsageReport:
    """The actual usage and outcome of a reservation."""

    grant: ReservationData
    corrections: dict[Bucket, float] = field(default_factory=dict)
    readings: dict[Bucket, dict[str, int]] = field(default_factory=dict)
    answered: bool = False
    warmed: dict[str, int] = field(default_factory=dict)
    uncached: list[str] = field(default_factory=list)
    unwritten: list[str] = field(default_factory=list)
    refusal: RateLimitRejection | None = None


@dataclass
class ConfiguredLimits:
    """The limits that the operator configured. `at` is when they were saved, in milliseconds."""

    at: int
    limits: dict[str, int]
    ramp: dict[str, int]
    meters: tuple[BucketCost, ...]

    @classmethod
    def from_route(cls, route: Route) -> ConfiguredLimits:
        owner = route.pool_owner
        saved_at_ms = round(owner.saved_at.timestamp() * 1000)
        return cls(saved_at_ms, owner.limits, owner.ramp, route.bucket_costs)


@dataclass
class SyncRequest:
    worker: str
    stated: ConfiguredLimits
    reports: list[UsageReport] = field(default_factory=list)
    withdrawn: list[str] = field(default_factory=list)
    tickets: list[QueueEntry] = field(default_factory=list)
    unseen: QuotaUsage = field(default_factory=create_zero_usage)
    """This worker's reserved usage that the provider's headers do not reflect yet."""
    expected: QuotaUsage = field(default_factory=create_zero_usage)
    """The usage still expected from this worker's runs on the pool."""
    scale: TokenEstimator | None = None
    first_scale: TokenEstimator = field(default_factory=TokenEstimator)
    survey: bool = False


class PoolSnapshot(BaseModel):
    grants: LuaList[ReservationData] = []
    next_grant_in: float | None = None
    supplies: LuaList[BucketState] = []
    pause: WaitEstimate | None = None
    gap: float = 0
    next_call_in: float = 0
    scale: TokenEstimator = TokenEstimator()
    expected_elsewhere: QuotaUsage = create_zero_usage()
    queue: LuaList[QueuedCall] | None = None
    """Present only if the request set `survey`."""


class PoolSyncScript:
    def __init__(self, redis: Redis) -> None:
        self._script = redis.register_script(_SCRIPT)

    async def __call__(self, pool_key: str, request: SyncRequest) -> PoolSnapshot:
        message = orjson.dumps(request, _encode_for_lua, orjson.OPT_PASSTHROUGH_DATACLASS)
        return PoolSnapshot.model_validate_json(await self._script([pool_key], [message]))


def _encode_for_lua(value: Any) -> object:
    if isinstance(value, tuple):
        return tuple(value)
    # Omit None, because `cjson.null` is truthy in Lua.
    return {name: item for name, item in vars(value).items() if item is not None}
