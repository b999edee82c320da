"""Calls a pure function in a child process, with limits on CPU time and memory."""

import pickle
from collections.abc import Callable
from typing import cast

from app.core.isolation.pool import ProcessPool

_pool = ProcessPool("app.core.isolation.server")


class LimitExceeded(ValueError):
    """The message is a predicate, such as "takes over 2 seconds of CPU time"."""


async def call_isolated[T, *Args](
    tenant_id: str, cpu_seconds: float, function: Callable[[*Args], T], *args: *Args
) -> T:
    """Return `function(*args)`. `function`, `args` and the result must be picklable.

    Raises `LimitExceeded`, or the `ValueError` that `function` raises.
    """
    request = (str(cpu_seconds).encode(), pickle.dumps((function, args)))
    status, payload = await _pool.exchange(tenant_id, request)
    match status:
        case b"ok":
            return cast(T, pickle.loads(payload))
        case b"invalid":
            raise ValueError(payload.decode())
        case b"timeout":
            raise LimitExceeded(f"takes over {cpu_seconds:g} seconds of CPU time")
    raise LimitExceeded("needs too much memory, or fails")
