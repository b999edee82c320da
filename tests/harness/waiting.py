"""Polling for a condition, instead of sleeping for a fixed time."""

import inspect
import time


def wait_until(condition, timeout=20.0, *, interval=0.02, describe=None):
    """Return the first truthy result of `condition()`. `describe()` is the timeout's message."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            description = describe() if describe else _get_source(condition)
            raise TimeoutError(f"Timed out after {timeout:g} s: {description}")
        time.sleep(interval)
    return result


def _get_source(function):
    try:
        return inspect.getsource(function).strip()
    except OSError, TypeError:
        return repr(function)
