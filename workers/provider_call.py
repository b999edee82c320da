"""One provider request: sends it, reconciles its reservation and completes its cost record."""

import time
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal

from app.billing.models import CallCost, CostRecord
from app.billing.pricing import calculate_call_cost, calculate_list_cost
from app.billing.tokens import TokenCounts
from app.core import clock
from app.core.sanitize import clean_text
from app.providers.accounts import service as accounts
from app.providers.accounts.suspension import suspend_account
from app.providers.errors import SUSPENDS_ACCOUNT, ProviderError
from app.providers.rate_limits import RateLimitStatuses, parse_rate_limits
from app.providers.reply import Reply
from app.scheduling.admission_request import AdmissionRequest
from app.scheduling.reservation import Reservation
from app.scheduling.wait_estimates import WaitEstimate
from workers import spans
from workers.call_metrics import record_call_metrics
from workers.resources import WorkerResources

_CHARACTERS_PER_TOKEN = 3.5
_NEGLIGIBLE_OUTPUT_TOKENS = 100
_NO_WAIT = WaitEstimate("queued", 0)
# Long enough for every worker to be notified of the account's suspension.
_SUSPENSION_WAIT = WaitEstimate("account_unavailable", 0.5)


class ProviderCall:
    def __init__(
        self,
        resources: WorkerResources,
        reservation: Reservation,
        admission_request: AdmissionRequest,
        record: CostRecord,
    ) -> None:
        self.reservation = reservation
        self.admission_request = admission_request
        self.record = record
        self.reply = Reply()
        self.sent_at = 0.0
        self.wait = _NO_WAIT
        """After a failure: the delay before the next attempt, and its reason."""
        self._resources = resources
        self._initial_tokens = TokenCounts()
        self.rate_limits: RateLimitStatuses = {}
        self._organization: str | None = None
        record.apply_cost(self._estimate_cost())

    @property
    def first_iteration_tokens(self) -> TokenCounts:
        """The tokens of the prompt as sent. `record` also includes server-side iterations."""
        billed = self.record.tokens
        has_iterations = self.reply.usage.keys() & {"iterations", "server_tool_use"}
        if has_iterations and self._initial_tokens.prompt:
            return replace(self._initial_tokens, output=billed.output)
        return billed

    async def send(self, backoff_seconds: float) -> None:
        """Send the request. On failure, `wait` is `Retry-After` or else `backoff_seconds`."""
        with spans.start_call_span(self.reservation.route, self.record, self.reply):
            await self._send(backoff_seconds)

    async def _send(self, backoff_seconds: float) -> None:
        account, catalog = self.reservation.route.account, self._resources.backend.config_cache
        self.sent_at = time.time()
        self.record.outcome = "aborted"
        may_be_billed = True
        self.reply.on_start = self._on_begin
        try:
            await self._resources.provider.send_request(
                account, self._build_body(), self.reply, self._on_headers
            )
            self.record.outcome = self.reply.stop_reason or "end_turn"
        except ProviderError as error:
            self.record.outcome = error.kind
            may_be_billed = error.may_be_billed
            wait_seconds = backoff_seconds if error.retry_after is None else error.retry_after
            await self._on_error(error, wait_seconds)
            raise
        finally:
            # A reference cycle would retain the transcript until a full garbage collection.
            del self.reply.on_start
            self.record.apply_cost(self._compute_cost(may_be_billed))
            record_call_metrics(
                self.record, self.reservation.route.price.model, is_answered=self.reply.is_complete
            )
        if self._organization and not account.organization:
            # Update the cached account immediately, or every call would write the organization.
            account.organization = self._organization
            self._resources.background_tasks.start(accounts.record_organization(catalog, account))

    def close(self) -> CostRecord:
        """Reconcile the reservation and return the cost record, even if the call was never sent."""
        if not self.sent_at:
            self.record.outcome = "unsent"
            self.record.apply_cost(self._build_zero_cost())
        is_input_reported_late = self.reply.has_started and not self._initial_tokens.prompt
        late_input_tokens = (
            self.record.tokens.rate_limited_input if is_input_reported_late else None
        )
        if is_input_reported_late and (
            prompt_tokens := TokenCounts.from_usage(self.reply.usage).prompt
        ):
            self.reservation.calibrate(prompt_tokens)
        self.reservation.close(self.record.output_tokens, late_input_tokens)
        return self.record

    def _build_body(self) -> bytes:
        route = self.reservation.route
        request, last_call = self.admission_request.request, self.admission_request.last_call
        options: dict[str, object] = {}
        if route.account.diagnostics and self.record.purpose == "step":
            options["diagnostics"] = {
                "previous_message_id": last_call.reply_id if last_call else None
            }
        if request.container and request.container.is_usable_on(route.account.id):
            options["container"] = request.container.id
        return request.build_body(route.model, route.price.max_output_tokens, **options)

    def _on_headers(self, headers: Mapping[str, str]) -> None:
        self.rate_limits = parse_rate_limits(headers)
        self._organization = clean_text(headers.get("anthropic-organization-id", ""))
        self.record.request_id = clean_text(headers.get("request-id", ""))[:200] or None

    def _on_begin(self) -> None:
        self._initial_tokens = TokenCounts.from_usage(self.reply.usage)
        self.reservation.calibrate(self._initial_tokens.prompt)
        tokens = (
            self._initial_tokens if self._initial_tokens.prompt else self._estimate_cost().tokens
        )
        self.reservation.report_response(tokens, self.rate_limits, self.sent_at)

    async def _on_error(self, error: ProviderError, wait_seconds: float) -> None:
        match error.kind:
            case "rate_limit" if error.affects_only_this_call:
                self.wait = WaitEstimate("rate_limit", wait_seconds)
            case "rate_limit" | "ramp_limit":
                bucket = error.infer_limiting_bucket(
                    self.reservation.estimated_usage["input_tokens"]
                )
                self.wait = WaitEstimate(error.kind, wait_seconds, bucket)
                self.reservation.report_rejection(error, self.wait)
            case "overloaded":
                self.wait = WaitEstimate("overloaded", wait_seconds)
                self.reservation.report_rejection(error, self.wait)
            case kind if kind in SUSPENDS_ACCOUNT:
                self.reservation.report_rejection(error, _SUSPENSION_WAIT)
                route = self.reservation.route
                await suspend_account(
                    self._resources.backend.config_cache, route.account, route.model, error
                )
            case _:
                self.wait = WaitEstimate("provider_error", wait_seconds)

    def _build_zero_cost(self) -> CallCost:
        return CallCost(self.reservation.route.price.model, TokenCounts(), Decimal(0))

    def _estimate_cost(self) -> CallCost:
        reservation, price, ttl = (
            self.reservation,
            self.reservation.route.price,
            self.admission_request.request.breakpoints.history,
        )
        input_tokens = {
            f"cache_write_{ttl}" if ttl else "input": round(
                reservation.estimated_usage["input_tokens"]
            )
        }
        output = round(reservation.estimated_usage["output_tokens"])
        tokens = TokenCounts(
            cache_read=reservation.expected_read_tokens, output=output, **input_tokens
        )
        return CallCost(price.model, tokens, calculate_list_cost(tokens, price), estimated=True)

    def _compute_cost(self, may_be_billed: bool) -> CallCost:
        reply, usage, route = self.reply, self.reply.usage, self.reservation.route
        if not reply.has_started:
            return self._estimate_cost() if may_be_billed else self._build_zero_cost()
        estimates = self._estimate_missing_usage()
        usage = usage | estimates
        bill = calculate_call_cost(usage, reply.model, route.price, route.prices, clock.now())
        if reply.is_free_refusal:
            return replace(bill, cost_usd=Decimal(0))
        return bill if reply.is_complete and not estimates else replace(bill, estimated=True)

    def _estimate_missing_usage(self) -> dict[str, object]:
        """Estimate the token counts that are missing or implausible, such as a gateway's zeros."""
        reply, reported = self.reply, TokenCounts.from_usage(self.reply.usage)
        estimates: dict[str, object] = {}
        if reply.is_complete and reply.usage.get("iterations"):
            return estimates
        if not reported.prompt:
            estimated = self._estimate_cost().tokens
            estimates = {
                "input_tokens": estimated.input,
                "cache_read_input_tokens": estimated.cache_read,
                "cache_creation_input_tokens": estimated.cache_write,
                "cache_creation": {"ephemeral_1h_input_tokens": estimated.cache_write_1h},
            }
        if not reply.is_complete or reported.output <= 1:  # 1 is what `message_start` reports.
            streamed_tokens = round(reply.streamed_characters / _CHARACTERS_PER_TOKEN)
            if estimates or not reply.is_complete or streamed_tokens > _NEGLIGIBLE_OUTPUT_TOKENS:
                estimates["output_tokens"] = max(streamed_tokens, reported.output)
        return estimates
