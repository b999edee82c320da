"""Create a run and stream its events until it ends, reconnecting after disconnects."""

import json
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import httpx2

from app.cli.client import ApiClient, Json
from app.cli.errors import ServiceUnreachableError
from app.runs.events.types import TERMINAL_EVENTS, RunEvent, parse_event

DISCONNECTED = "disconnected"
"""A client-side pseudo-event: the stream disconnected and will be resumed."""

_RETRY_DELAY_SECONDS = 0.5
_DISCONNECT_ERRORS = (httpx2.ReadError, httpx2.RemoteProtocolError)


class Event(NamedTuple):
    name: str
    data: Json
    id: str = ""

    def parse(self) -> RunEvent:
        return parse_event(self.name, self.data)


class RunStream:
    """`creator` creates the run as a tenant. All other requests use `service`."""

    def __init__(
        self,
        service: ApiClient,
        request: Json,
        *,
        creator: ApiClient,
        reconnect_timeout_seconds: float,
    ) -> None:
        self.run_id: str | None = None
        self._service = service
        self._request = request
        self._creator = creator
        self._reconnect_timeout_seconds = reconnect_timeout_seconds
        self._last_event_id = ""
        # Makes a retry after a lost response return the same run.
        self._idempotency_headers = {"Idempotency-Key": str(uuid.uuid4())}

    def iter_events(self) -> Iterator[Event]:
        last_connected_at: float | None = None
        while True:
            try:
                with self._connect() as response:
                    self.run_id = self.run_id or response.headers["location"].rpartition("/")[2]
                    try:
                        for sse in httpx2.EventSource(response, max_event_size=None):
                            if sse.data:
                                self._last_event_id = sse.id
                                yield Event(sse.event, json.loads(sse.data), sse.id)
                            if sse.event in TERMINAL_EVENTS:
                                return
                    finally:
                        last_connected_at = time.monotonic()
            except ServiceUnreachableError as error:
                if last_connected_at is None:
                    # Only an interrupted connection can have created a run.
                    if not isinstance(error.__cause__, _DISCONNECT_ERRORS):
                        raise
                    last_connected_at = time.monotonic()
                if time.monotonic() > last_connected_at + self._reconnect_timeout_seconds:
                    raise self._add_run_id_to_error(error) from None
                yield Event(DISCONNECTED, {})
            time.sleep(_RETRY_DELAY_SECONDS)

    def cancel(self) -> Json:
        """Cancel the run and return its final state."""
        if self.run_id is None:  # The service may have received the request anyway.
            run = self._creator.send(
                "POST", "/v1/runs", self._request, headers=self._idempotency_headers
            )
            self.run_id = run["id"]
        try:
            return dict(self._service.send("POST", f"/v1/runs/{self.run_id}/cancel"))
        except ServiceUnreachableError as error:
            raise self._add_run_id_to_error(error) from None

    def _add_run_id_to_error(self, error: ServiceUnreachableError) -> ServiceUnreachableError:
        if self.run_id is None:
            return error
        return ServiceUnreachableError(f"{error.message} The run {self.run_id} was not cancelled.")

    def _connect(self) -> AbstractContextManager[httpx2.Response]:
        if self.run_id is None:
            request = self._request | {"stream": True}
            return self._creator.open(
                "POST", "/v1/runs", request, headers=self._idempotency_headers
            )
        resume_headers = {"Last-Event-ID": self._last_event_id}
        return self._service.open("GET", f"/v1/runs/{self.run_id}/events", headers=resume_headers)
