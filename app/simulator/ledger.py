"""Record calls and their billing totals."""

import time
from collections import defaultdict, deque
from typing import Any

import orjson

from app.simulator.billing import Charge
from app.simulator.wire import Json

MAX_CALLS = 50_000
MAX_RECORDED_BYTES = 2 * 1024**3


class Call(Charge):
    """One Messages request and its charge."""

    request_id: str
    key: str
    model: str | None = None
    started_at: float  # wall-clock Unix time, as are `replied_at` and `ended_at`
    replied_at: float | None = None
    ended_at: float | None = None
    status: int | None = None  # None if none has been sent
    error: Json | None = None
    fault: str | None = None
    message_id: str | None = None
    stop_reason: str | None = None
    usage: Json | None = None
    disconnected: bool = False
    request: Any = None  # the body, if the key has `record_requests`


class Bill(Charge):
    """The totals of the requests that have ended."""

    calls: int = 0  # requests whose reply began
    refusals: int = 0  # requests rejected with a 429
    errors: int = 0  # all other requests


class Ledger:
    """The log retains only the latest calls and bodies. The bill covers all calls."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque(maxlen=MAX_CALLS)
        self._bodies: dict[str, bytes] = {}
        self._body_bytes = 0
        self._bills: defaultdict[tuple[str, str | None], Bill] = defaultdict(Bill)

    def open(self, call: Call, body: bytes | None) -> None:
        self._calls.append(call)
        if body is None:
            return
        self._bodies[call.request_id] = body
        self._body_bytes += len(body)
        while self._body_bytes > MAX_RECORDED_BYTES or len(self._bodies) > MAX_CALLS:
            oldest_request_id = next(iter(self._bodies))
            self._body_bytes -= len(self._bodies.pop(oldest_request_id))

    def close(self, call: Call) -> None:
        call.ended_at = time.time()
        bill = self._bills[call.key, call.model].add(call)
        if call.replied_at is not None:
            bill.calls += 1
        elif call.status == 429:
            bill.refusals += 1
        else:
            bill.errors += 1

    def list_calls(self, key: str | None, model: str | None) -> list[Json]:
        return [
            call.model_dump(mode="json") | {"request": self._get_recorded_body(call)}
            for call in self._calls
            if key in (None, call.key) and model in (None, call.model)
        ]

    def get_bill(self, key: str | None, model: str | None) -> Bill:
        total = Bill()
        for (billed_key, billed_model), bill in self._bills.items():
            if key in (None, billed_key) and model in (None, billed_model):
                total.add(bill)
                total.calls += bill.calls
                total.refusals += bill.refusals
                total.errors += bill.errors
        return total

    def clear(self, key: str | None) -> None:
        remaining_calls = [call for call in self._calls if key not in (None, call.key)]
        self._calls = deque(remaining_calls, maxlen=MAX_CALLS)
        for bill_key in [bill_key for bill_key in self._bills if key in (None, bill_key[0])]:
            del self._bills[bill_key]

    def _get_recorded_body(self, call: Call) -> object:
        body = self._bodies.get(call.request_id)
        if body is None:
            return None
        try:
            orjson.loads(body)
        except orjson.JSONDecodeError:
            return body.decode(errors="replace")
        return orjson.Fragment(body)
