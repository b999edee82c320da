"""The interval at which a process reads and publishes streamed text."""

import time

_FLUSH_INTERVAL_SECONDS = 0.09


def get_seconds_until_flush(offset_seconds: float = 0) -> float:
    """Return the delay until the next flush. Work aligned to one flush shares system calls."""
    return _FLUSH_INTERVAL_SECONDS - (time.monotonic() - offset_seconds) % _FLUSH_INTERVAL_SECONDS
