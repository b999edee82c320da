"""The scheduler's description of a call."""

import itertools
from dataclasses import dataclass

from app.caching.request_builder import MessagesRequest
from app.providers.cache_control import TTL_SECONDS
from app.providers.route import Route
from app.providers.token_estimates import ContentSize, TokenEstimator
from app.scheduling.agent_stats import AgentStats
from app.scheduling.pool_sync import QueueEntry, SharedPrefix
from app.sessions.transcript import LastCall, Message

_BACKGROUND_WEIGHT = 0.1

_sequence_numbers = itertools.count()


@dataclass(frozen=True)
class Requester:
    """The tenant and priority under which a call is queued."""

    tenant_id: str
    weight: float
    is_background: bool = False
    rank: str = ""
    """Sort key among a tenant's calls of the same priority. The oldest run is first."""


@dataclass(frozen=True)
class AdmissionRequest:
    requester: Requester
    request: MessagesRequest
    models: list[str]
    last_call: LastCall | None = None
    step: int = 2
    """Summaries and refreshes use the default, which queues them ahead of new runs."""

    @property
    def size(self) -> ContentSize:
        return estimate_request_size(self.request, self.last_call)

    @property
    def has_url_source(self) -> bool:
        """Whether the request has an image or a document that the provider must fetch."""
        messages = self.request.messages
        return any(
            message.kind != "reply" and b'"type":"url"' in message.content for message in messages
        )

    def is_warm_on(self, route: Route) -> bool:
        last_call = self.last_call
        return last_call is not None and last_call.route == route.id and last_call.is_warm

    def build_queue_entry(
        self, route: Route, estimator: TokenEstimator, stats: AgentStats
    ) -> QueueEntry:
        requester = self.requester
        request = self.request
        # Without a history breakpoint, the last call cached only the shared tiers.
        last_call = (
            self.last_call if self.is_warm_on(route) and request.breakpoints.history else None
        )
        is_new_run = self.step == 1 and last_call is None
        flow = f"{requester.tenant_id}/{'background' if requester.is_background else 'interactive'}"
        return QueueEntry(
            id=f"{flow}|{is_new_run:d}|{requester.rank}|{next(_sequence_numbers)}",
            weight=requester.weight * (_BACKGROUND_WEIGHT if requester.is_background else 1),
            size=self.size,
            cached=last_call.cached_tokens if last_call else 0,
            cached_until=last_call.warm_until if last_call else 0,
            prefixes=[
                SharedPrefix(key=route.build_prefix_key(name), size=size, seconds=TTL_SECONDS[ttl])
                for name, size, ttl in request.prefixes
                if estimator.estimate_tokens(size) >= route.price.min_cached_tokens
            ],
            output=min(stats.output.value, request.max_tokens),
            max_output=min(request.max_tokens, route.price.max_output_tokens),
            calls_left=stats.estimate_remaining_calls(self.step),
        )


def estimate_request_size(request: MessagesRequest, last_call: LastCall | None) -> ContentSize:
    """Return the size of `request`: tokens for the part already counted, and bytes for the rest."""
    if last_call is None:
        return request.size

    def get_message_size(message: Message) -> ContentSize:
        # A server tool's results are in the reply, but do not count as output tokens.
        is_output = message.kind == "reply" and b'"server_tool_use"' not in message.content
        return ContentSize(last_call.tokens.output) if is_output else message.size

    new_messages = itertools.takewhile(
        lambda message: message.seq >= last_call.next_seq, reversed(request.messages)
    )
    return ContentSize(last_call.tokens.prompt).plus(*map(get_message_size, new_messages))
