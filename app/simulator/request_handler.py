"""Handle one Messages request: validate, admit, respond and bill."""

import asyncio
import time

from aiohttp import web

from app.simulator import limit_errors, validation
from app.simulator.billing import BILLED_REFUSAL_CATEGORIES, calculate_charge
from app.simulator.buckets import Quota, QuotaRequest
from app.simulator.cache import CachePlan
from app.simulator.catalog import Model, find_model
from app.simulator.default_reply import generate_default_reply
from app.simulator.ledger import Call
from app.simulator.platform import Platform
from app.simulator.prompt import Prompt, build_prompt
from app.simulator.reply_builder import ReplyContent, build_reply_content, expand_scripted_content
from app.simulator.request import Request
from app.simulator.response import MessageResponse, build_usage
from app.simulator.script import Fault, Reply
from app.simulator.server_tools import describe_container, resolve_pending_uses
from app.simulator.state import STATE
from app.simulator.streaming import ResponseStreamer
from app.simulator.thinking import ThinkingHistory, verify_thinking
from app.simulator.wire import ApiError, Json, build_json_response, generate_id

DEFAULT_REPLY = Reply()


class MessageRequestHandler:
    def __init__(self, http: web.Request, raw: bytes, platform: type[Platform]) -> None:
        self.raw = raw
        self.state = http.app[STATE]
        self.account = self.state.get_account(http)
        self.settings = self.account.settings
        self.organization = self.account.organization
        self.quota: Quota | None = None
        self.is_body_open = False
        self.call = Call(
            request_id=generate_id("req"), key=self.account.key, started_at=time.time()
        )
        self.platform = platform(http, self.account, self.call.request_id)

    async def run(self) -> web.StreamResponse:
        response = await self._serve_and_log()
        if self.is_body_open:  # The call has already been billed.
            await self.state.script_queue.hang(self.account.key, None)
        return response

    async def _serve_and_log(self) -> web.StreamResponse:
        self.state.ledger.open(self.call, self.raw if self.settings.record_requests else None)
        try:
            return await self._serve()
        except ApiError as error:
            status, body, headers = self.platform.build_error_response(error)
            self.call.status = status
            self.call.error = error.error
            return build_json_response(
                body, status, self.platform.build_headers(self.quota, None) | headers
            )
        except ConnectionError:
            self.call.disconnected = True
            return web.Response()  # The client has disconnected.
        except asyncio.CancelledError:
            self.call.disconnected = True
            raise
        finally:
            self.organization.spent_usd += self.call.cost_usd
            self.state.ledger.close(self.call)

    async def _serve(self) -> web.StreamResponse:
        request, thinking_history, prompt = self._parse_and_validate()
        script_queue = self.state.script_queue
        self.quota = self.platform.get_quota(request)
        streamer = ResponseStreamer(
            self.platform, self.call, self.quota, script_queue, request.params.stream
        )

        entry = script_queue.find(self.account.key, request, self.raw)
        if entry and isinstance(entry.step, Fault):
            script_queue.consume(entry)
            if (response := await streamer.inject_fault(entry.step)) is not None:
                return response
            entry = None
        script = entry.step if entry and isinstance(entry.step, Reply) else DEFAULT_REPLY
        plan, quota_request = self._admit(request, prompt, script, self.quota)
        if entry:
            # After admission, so that a rejected call's retry gets the reply.
            script_queue.consume(entry)

        message = self._build_response(request, thinking_history, prompt, plan, script)
        delay, interval = self._get_timing(script)
        model = find_model(script.model or "") or request.model
        # Otherwise hundreds of slow replies would each retain a parsed history.
        del request, prompt
        try:
            if delay:
                await asyncio.sleep(delay)
            self.state.cache.write(plan)
            self.call.replied_at = time.time()
            response = await streamer.send(message, interval)
            self.is_body_open = streamer.is_body_open
            return response
        finally:
            self.quota.reconcile(quota_request, streamer.generated_tokens)
            if self.call.replied_at:
                self._record_charge(model, message, streamer)

    def _parse_and_validate(self) -> tuple[Request, ThinkingHistory, Prompt]:
        request = self.platform.parse_request(self.raw)
        self.call.model = request.model.id
        validation.check_request(request, self.settings.dead_urls)
        thinking_history = verify_thinking(request, self.organization.id)
        if not self.state.paused_turns.get((self.account.workspace_id, thinking_history.prefix)):
            validation.check_prefill(request)
        prompt = build_prompt(request, thinking_history, self.account.workspace_id)
        window = request.model.get_window(self.settings.context_window)
        if prompt.tokens > window:
            raise self.platform.build_overflow_error(prompt.tokens, window)
        return request, thinking_history, prompt

    def _admit(
        self, request: Request, prompt: Prompt, script: Reply, quota: Quota
    ) -> tuple[CachePlan, QuotaRequest]:
        spend_cap_usd = self.settings.spend_cap_usd
        if spend_cap_usd is not None and self.organization.spent_usd >= spend_cap_usd:
            raise limit_errors.build_spend_cap_error(self.settings.spend_cap_kind)
        now = self.organization.now()
        if "no_cache_fields" in script.quirks:
            plan = CachePlan(now, input_tokens=prompt.tokens)
        else:
            plan = self.state.cache.build_plan(prompt, request.model.min_cached_tokens, now)
        quota_request = QuotaRequest(plan.uncached, plan.read, request.params.max_tokens)
        quota.admit(quota_request)
        self.state.cache.renew(plan)
        return plan, quota_request

    def _build_response(
        self,
        request: Request,
        thinking_history: ThinkingHistory,
        prompt: Prompt,
        plan: CachePlan,
        script: Reply,
    ) -> MessageResponse:
        if request.params.max_tokens == 0:
            reply_content = ReplyContent(limit_stop_reason="max_tokens")
        else:
            content = (
                [*resolve_pending_uses(request), *generate_default_reply(request, self.settings)]
                if script.content is None
                else expand_scripted_content(script.content, request)
            )
            tokens_per_delta = self.settings.tokens_per_delta
            remaining_window = (
                request.model.get_window(self.settings.context_window) - prompt.tokens
            )
            reply_content = build_reply_content(
                content, request, thinking_history, remaining_window, tokens_per_delta
            )

        stop_reason = (
            reply_content.limit_stop_reason
            or script.stop_reason
            or reply_content.default_stop_reason
        )
        scope = self.account.workspace_id
        if stop_reason == "pause_turn":
            self.state.paused_turns[scope, thinking_history.prefix] = True
        self.call.message_id = message_id = generate_id("msg")
        envelope: Json = {
            "id": message_id,
            "type": "message",
            "role": "assistant",
            "model": script.model or request.params.model,
            "stop_reason": stop_reason,
            "stop_sequence": reply_content.stop_sequence,
            "stop_details": script.stop_details,
            "container": describe_container(
                request, [output.start_block for output in reply_content.output_blocks]
            ),
            "usage": build_usage(request, plan, reply_content, script),
            "diagnostics": self.state.diagnostics.build_report(scope, message_id, request, prompt),
        }
        if validation.BINDING_BETA in request.betas:
            envelope["input_transformations"] = thinking_history.transformations
        return MessageResponse(envelope, reply_content.output_blocks, script)

    def _get_timing(self, script: Reply) -> tuple[float, float]:
        """Return the delay before the reply and the interval between deltas, in seconds."""
        settings = self.settings
        delay = settings.delay
        interval = 1 / settings.deltas_per_second
        if settings.instant:
            delay = interval = 0
        return (
            delay if script.delay is None else script.delay,
            1 / script.deltas_per_second if script.deltas_per_second else interval,
        )

    def _record_charge(
        self, model: Model, message: MessageResponse, streamer: ResponseStreamer
    ) -> None:
        if streamer.is_complete:
            self.call.stop_reason = message.envelope["stop_reason"]
            usage = message.envelope["usage"]
        else:
            usage = message.build_partial_usage(streamer.generated_tokens)
        self.call.usage = usage
        if not _is_free(message):
            self.call.add(calculate_charge(model, usage))
            self.call.cost_usd *= self.platform.price_factor


def _is_free(message: MessageResponse) -> bool:
    """A refusal before any output reports usage, but is not billed for most categories."""
    category = (message.script.stop_details or {}).get("category")
    is_empty_refusal = message.envelope["stop_reason"] == "refusal" and not message.output_blocks
    return is_empty_refusal and category not in BILLED_REFUSAL_CATEGORIES
