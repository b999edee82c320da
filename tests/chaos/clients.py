"""A client that retries with an idempotency key and resumes streams by event id."""

import itertools
import time
from contextlib import suppress

import httpx2

from tests.harness import ApiError
from tests.harness.invariants import TERMINAL_EVENT_NAMES

_TIMEOUT_SECONDS = 120


class RetriesExhausted(Exception):
    pass


class Client:
    def __init__(self, conversation):
        self.conversation = conversation
        self._tenant_env = conversation.tenant_env
        self._rng = conversation.rng
        self.is_aborted = False

    def run_conversation(self):
        turns = self.conversation.turns
        if self.conversation.is_pipelined:
            self._run_turns(turns)
        else:
            for turn in turns:
                self._run_turns([turn])

    def send_turns(self):
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS
        with suppress(RetriesExhausted):  # The audit reports the turn that has no run.
            for turn in self.conversation.turns:
                self._retry_request(self._start_run, turn)

    def send_final_turn(self):
        self._run_turns([self.conversation.final_turn])

    def abort(self):
        self.is_aborted = True

    def _run_turns(self, turns):
        self._deadline = time.monotonic() + _TIMEOUT_SECONDS
        try:
            for turn in turns:
                if turn.script:
                    self._tenant_env.model.script(*turn.script, match=turn.input)
                self._retry_request(self._start_run, turn)
            for turn in turns:
                while not turn.has_ended:
                    self._retry_request(self._read_events, turn)
        except RetriesExhausted:
            self.abort()  # The audit reports the unfinished turn.

    def _retry_request(self, request, turn):
        while not self.is_aborted and time.monotonic() < self._deadline:
            try:
                replica = self._rng.choice(self._tenant_env.stack.apis)
                return request(self._tenant_env.api.with_replica(replica), turn)
            except httpx2.TransportError, TimeoutError:
                pass
            except ApiError as error:
                if error.status != 503:
                    self.conversation.errors.append(str(error))
                    break
            time.sleep(0.2)
        raise RetriesExhausted

    def _start_run(self, api, turn):
        turn.run_id = api.start_run(
            self._tenant_env.agent,
            turn.input,
            context=turn.context,
            session_id=self.conversation.id,
            headers={"Idempotency-Key": turn.input},
        ).id

    def _read_events(self, api, turn):
        if turn.cancel_after and len(turn.events) >= turn.cancel_after:
            api.cancel(turn.run_id)
        with api.open_events(
            turn.run_id, after=turn.events[-1].id if turn.events else None
        ) as stream:
            if stream.response.status_code == 204:
                self.conversation.errors.append(f"{turn.run_id}: 204 before its last event")
                raise RetriesExhausted
            event_count = turn.cancel_after or self._rng.randint(1, 30)
            for event in itertools.islice(stream.iter_with_timeout(10), event_count):
                turn.events.append(event)
                if event.name in TERMINAL_EVENT_NAMES:
                    turn.has_ended = True
                    return
