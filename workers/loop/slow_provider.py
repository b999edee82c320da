"""Emits `run.stalled` for a call that has been sent and makes no progress."""

import asyncio
from contextlib import suppress

from app.runs import lifecycle
from app.runs.events.text_stream import TextStream
from app.runs.journal import LeaseLostError
from app.scheduling.wait_estimates import WaitEstimate
from workers.loop.run_context import RunContext
from workers.provider_call import ProviderCall

_CHECK_INTERVAL_SECONDS = 10


class ProgressMonitor:
    """Stop it at the first text: a later event would invalidate the text stream's offsets."""

    def __init__(self, context: RunContext, call: ProviderCall, text_stream: TextStream) -> None:
        self._context = context
        self._call = call
        self._text_stream = text_stream
        self._timeout_seconds = context.settings.provider_silence_seconds
        self._interval_seconds = min(_CHECK_INTERVAL_SECONDS, self._timeout_seconds / 3)
        self._event_count = 0
        self._is_stalled = False
        self._timer = asyncio.get_running_loop().call_later(
            self._interval_seconds, self._check_progress
        )

    def stop(self) -> None:
        self._timer.cancel()

    def resume(self) -> None:
        if self._is_stalled:
            self._is_stalled = False
            lifecycle.resume_run(self._context.journal)
            self._publish()

    def _check_progress(self) -> None:
        reply = self._call.reply
        if reply.event_count > self._event_count or reply.may_send_only_pings:
            self.resume()
        elif not self._is_stalled:
            self._is_stalled = True
            wait = WaitEstimate("provider_slow", self._timeout_seconds - self._interval_seconds)
            lifecycle.stall_run(self._context.journal, wait, self._call.reservation.route.model)
            self._publish()
        self._event_count = reply.event_count
        self._timer = asyncio.get_running_loop().call_later(
            self._interval_seconds, self._check_progress
        )

    def _publish(self) -> None:
        self._text_stream.move_after(self._context.run.event_count)
        self._context.resources.background_tasks.start(self._commit())

    async def _commit(self) -> None:
        with suppress(LeaseLostError):  # The run's next commit raises it again.
            if self._context.run.worker_id:
                await self._context.journal.commit()
