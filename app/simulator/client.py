"""Control a simulator from tests, benchmarks and scripts. See docs/simulator.md."""

import copy
import secrets
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import httpx2

from app.simulator.ledger import Bill, Call
from app.simulator.script import (
    SYSTEM_PROMPT,
    Fault,
    Reply,
    Step,
    raw_tool_use,
    redacted_thinking,
    text,
    thinking,
    tool_use,
)
from app.simulator.settings import BucketName, Limits, Ramp, Settings
from app.simulator.tokens import count_tokens, filler

__all__ = [
    "SYSTEM_PROMPT",
    "Bill",
    "Call",
    "Fault",
    "Limits",
    "Ramp",
    "Reply",
    "Settings",
    "SimulatorClient",
    "SimulatorError",
    "count_tokens",
    "filler",
    "launch",
    "raw_tool_use",
    "redacted_thinking",
    "text",
    "thinking",
    "tool_use",
]


class SimulatorError(Exception):
    """The simulator failed to start, or rejected a control request."""


class SimulatorClient:
    """A client of the control API, scoped to `key`, or to all keys if `key` is None."""

    def __init__(self, url: str, key: str | None = None) -> None:
        self.url = url.rstrip("/")
        self.key = key
        self._http = httpx2.Client(base_url=f"{self.url}/_simulator", timeout=30, trust_env=False)

    def for_key(self, key: str | None = None) -> Self:
        """Return a client for `key` (default: a new key) that shares this connection pool."""
        scoped = copy.copy(self)
        scoped.key = key or f"sk-sim-{secrets.token_hex(12)}"
        return scoped

    def close(self) -> None:
        self._http.close()

    def configure(self, settings: Settings) -> None:
        self._send("PATCH", "settings", settings.model_dump(mode="json", exclude_unset=True))

    def set_limits(self, limits: Limits, model: str | None = None) -> None:
        """Set the organization's limits for the group of `model`, or all groups. Resets buckets."""
        self._send("PATCH", "limits", limits.model_dump(mode="json", exclude_unset=True), model)

    def buckets(self, model: str) -> dict[BucketName, float]:
        """Return the exact bucket levels. The response headers round them."""
        return dict(self._send("GET", "buckets", model=model))

    def draw(self, model: str, bucket: BucketName, amount: int) -> None:
        """Consume `amount` from `bucket`, as another client of the same account would."""
        self._send("POST", "draw", {"bucket": bucket, "amount": amount}, model)

    def advance(self, seconds: float) -> None:
        """Advance the organization's clock, which drives cache expiry and bucket refill."""
        self._send("POST", "advance", {"seconds": seconds})

    def script(
        self, *steps: Step | str, match: str | None = None, model: str | None = None
    ) -> None:
        """Queue `steps` for the next calls that contain `match` and use `model`, if given."""
        normalized_steps = [
            Reply(content=step) if isinstance(step, str) else step for step in steps
        ]
        body = {
            "steps": [step.model_dump(mode="json") for step in normalized_steps],
            "match": match,
        }
        self._send("POST", "script", body, model)

    def clear_script(self) -> None:
        self._send("DELETE", "script")

    def release(self) -> None:
        """Resume the calls that are currently hanging."""
        self._send("POST", "release")

    def calls(self, model: str | None = None) -> list[Call]:
        """Return the call log, oldest first, including calls in flight."""
        rows = self._send("GET", "calls", model=model)["data"]
        return [Call.model_validate(row) for row in rows]

    def wait_for_calls(self, count: int, *, ended: bool = True, timeout: float = 10) -> list[Call]:
        """Return the call log once `count` calls have ended, or arrived if `ended` is false."""
        deadline = time.monotonic() + timeout
        while True:
            calls = self.calls()
            call_count = sum(call.ended_at is not None or not ended for call in calls)
            if call_count >= count:
                return calls
            if time.monotonic() > deadline:
                raise TimeoutError(f"Saw {call_count} of {count} calls in {timeout} s")
            time.sleep(0.02)

    def bill(self, model: str | None = None) -> Bill:
        return Bill.model_validate(self._send("GET", "bill", model=model))

    def clear_calls(self) -> None:
        """Reset the call log and the bill."""
        self._send("DELETE", "calls")

    def _send(self, method: str, path: str, body: object = None, model: str | None = None) -> Any:
        scope = {name: value for name, value in (("key", self.key), ("model", model)) if value}
        response = self._http.request(method, path, params=scope, json=body)
        if response.is_error:
            raise SimulatorError(f"{method} {path}: {response.text}")
        return response.json() if response.content else None


@contextmanager
def launch(*flags: str) -> Iterator[SimulatorClient]:
    """Run a simulator in a subprocess on a free port, with the command-line `flags`."""
    command = [sys.executable, "-m", "app.simulator", "--port", "0", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = process.stdout.readline() if process.stdout else ""
            if not banner:
                raise SimulatorError(f"The simulator exited with status {process.wait()}")
            client = SimulatorClient(banner.split()[-1])
            try:
                yield client
            finally:
                client.close()
        finally:
            process.terminate()
