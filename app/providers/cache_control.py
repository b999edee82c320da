"""Which tiers of a request are cached, and for how long."""

from typing import Literal, NamedTuple

Ttl = Literal["5m", "1h"]

TTL_SECONDS: dict[Ttl, int] = {"5m": 300, "1h": 3600}


class CacheBreakpoints(NamedTuple):
    """The TTL of each tier's cache breakpoint, or None if the tier has no breakpoint."""

    shared: Ttl | None = None
    context: Ttl | None = None
    history: Ttl | None = None

    @classmethod
    def from_level(cls, level: int, shared: Ttl | None, history: Ttl | None) -> CacheBreakpoints:
        """Build the breakpoints that `level` allows. The provider requires longer TTLs first."""
        if history == "1h" and level > 1:
            shared = "1h"
        context = history or ("5m" if shared else None)
        ttls = (shared or history, context, history)
        return cls(*ttls[:level])
