"""Executes one step: requests the model's next reply and streams its text to the client."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from app.agents.canary import StreamingSecretFilter
from app.billing.models import CostRecord
from app.providers.errors import ProviderError
from app.providers.reply import Reply
from app.providers.token_estimates import ContentSize
from app.runs import lifecycle
from app.runs.events import types as events
from app.scheduling.admission_request import AdmissionRequest, estimate_request_size
from app.sessions.transcript import load_refresh_state
from app.telemetry import metrics
from workers.loop import compaction
from workers.loop.cache_state import diagnose_cache_miss, update_cache_state
from workers.loop.repair import remove_url_sources, repair_history
from workers.loop.retry import NoRouteError, TurnRejectedError, call_with_retries
from workers.loop.run_context import RunContext
from workers.loop.slow_provider import ProgressMonitor
from workers.provider_call import ProviderCall

_MAX_BYTES_PER_TOKEN = 10


@dataclass(frozen=True)
class StepResult:
    reply: Reply
    text: str
    """The reply's text, with secrets redacted."""
    record: CostRecord


class _InputTooLongError(TurnRejectedError):
    """The input alone exceeds the context window, so no history repair can succeed."""


async def execute_step(context: RunContext) -> StepResult:
    while True:
        try:
            step_result = await _Step(context).execute()
        except TurnRejectedError as rejection:
            if isinstance(rejection, _InputTooLongError):
                raise
            if not await repair_history(context, rejection):
                raise
        except NoRouteError as error:
            if not remove_url_sources(context, error):
                raise
        else:
            context.run.progress.repair = None
            return step_result


async def _raise_if_over_context_window(context: RunContext, size: ContentSize) -> None:
    """Fail early: the call would wait for a full bucket and delay others, then be rejected."""
    routes = await context.router.list_available_routes(context.agent.spec.models)
    window = max(route.price.context_window for route in routes)
    if size.text_bytes / _MAX_BYTES_PER_TOKEN > window:
        message = f"The turn exceeds the model's context window of {window:,} tokens."
        latest = context.journal.messages[-1]
        if latest.kind == "input" and latest.size.text_bytes / _MAX_BYTES_PER_TOKEN > window:
            raise _InputTooLongError("context_too_long", message)
        raise TurnRejectedError("context_too_long", message)


class _Step:
    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._text = ""

    async def execute(self) -> StepResult:
        context = self._context
        run, spec, progress = context.run, context.agent.spec, context.run.progress
        policy = await context.get_cache_policy()
        request = context.build_request(max_tokens=spec.max_tokens * 2**progress.cut_offs)
        last_call = run.memory.last_call
        if last_call and not last_call.is_warm and progress.step > 1:
            await load_refresh_state(context.db, run.session_pk, run.memory)
        size = estimate_request_size(request, last_call)
        tokens = context.get_token_estimator(policy.route).estimate_tokens(size)
        needs_compaction = compaction.should_compact(context, tokens, policy.route)
        if needs_compaction and await compaction.compact_history(context):
            return await self.execute()
        await _raise_if_over_context_window(context, size)
        breakpoints = policy.select_breakpoints(
            tokens,
            step=progress.step,
            is_named=run.names_session,
            warm_history=last_call.markers.history if last_call and last_call.is_warm else None,
        )
        request = replace(request, breakpoints=breakpoints)
        admission_request = AdmissionRequest(
            context.requester, request, spec.models, last_call, progress.step
        )
        call = await call_with_retries(
            context, admission_request, "step", wrap_attempt=self._stream_attempt
        )
        diagnose_cache_miss(context, call)
        self._check_stop_reason(call.reply)
        update_cache_state(context, call, replace(policy, route=call.reservation.route))
        return StepResult(call.reply, self._text, call.record)

    @contextmanager
    def _stream_attempt(self, call: ProviderCall) -> Iterator[None]:
        context = self._context
        journal, run = context.journal, context.run
        route = call.reservation.route
        step = run.progress.step
        if (sticky_route := context.router.sticky_route) and sticky_route != route.id:
            journal.emit(
                events.RouteMoved(step=step, from_model=sticky_route[1], model=route.model)
            )
            context.router.sticky_route = route.id
        if not run.progress.step_announced:
            journal.emit(events.StepStarted(step=step, model=route.model))
            run.progress.step_announced = True
        secret_filter = StreamingSecretFilter(context.secrets)
        with context.resources.text_streams.open_stream(run.id, run.event_count, step) as stream:
            monitor = ProgressMonitor(context, call, stream)

            def write_first_text(chunk: str) -> None:
                monitor.stop()
                monitor.resume()
                call.reply.on_text = lambda chunk: stream.write(secret_filter.feed(chunk))
                call.reply.on_text(chunk)

            call.reply.on_text = write_first_text
            try:
                yield
                monitor.resume()
            except ProviderError as error:
                if call.reply.has_started:
                    lifecycle.discard_attempt(journal, error.kind)
                raise
            finally:
                monitor.stop()
                # A reference cycle would retain the transcript until a full garbage collection.
                del call.reply.on_text
        self._text = str(stream) + secret_filter.flush()
        if stream.started_at and not run.progress.has_spoken:
            run.progress.has_spoken = True
            metrics.first_text_seconds.observe(stream.started_at - run.created_at.timestamp())

    def _check_stop_reason(self, reply: Reply) -> None:
        is_json = self._context.agent.spec.output_schema is not None
        is_unusable = is_json or reply.has_started_tool_use or not self._text.strip()
        if reply.stop_reason == "refusal":
            category = reply.stop_category or "no category given"
            rejection = TurnRejectedError("refused", f"The model declined to answer ({category}).")
        elif reply.stop_reason == "model_context_window_exceeded" and is_unusable:
            message = "The session has filled the model's context window."
            rejection = TurnRejectedError("context_too_long", message)
        else:
            return
        lifecycle.discard_attempt(self._context.journal, reason=reply.stop_reason)
        raise rejection
