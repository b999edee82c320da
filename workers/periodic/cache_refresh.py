"""Refreshes prompt caches before they expire, with `max_tokens=0` requests."""

import time

from pydantic_core import to_json

from app.agents.service import PinnedAgent, get_current_spec, get_pinned_agent, resolve_agent
from app.caching.models import WarmPrefix
from app.caching.request_builder import MessagesRequest
from app.caching.ttl import REFRESH_LEAD_SECONDS, get_refresh_interval
from app.core.errors import RunFailed, WarmloopError
from app.core.ids import OPERATOR
from app.core.sanitize import build_text_block
from app.providers.accounts.service import get_account, mark_refresh_unsupported
from app.providers.cache_control import TTL_SECONDS, CacheBreakpoints, Ttl
from app.providers.errors import ProviderError
from app.providers.route import Route, RouteId
from app.sessions.models import Session
from app.sessions.transcript import LastCall, Message, SessionState, load_context
from app.tenants.service import get_tenant
from workers.periodic.standalone_call import StandaloneCall
from workers.resources import WorkerResources

_MAX_CONCURRENT_REFRESHES = 500
_PLACEHOLDER = Message.from_content(0, "note", to_json([build_text_block("Stand by.")]))

# Advancing `refresh_at` claims the session. If this worker dies, the session becomes due again.
_CLAIM = """
UPDATE sessions SET refresh_at = now() + interval '1 minute' WHERE pk IN (
    SELECT pk FROM sessions WHERE refresh_at <= now()
    ORDER BY refresh_at LIMIT %(limit)s FOR UPDATE SKIP LOCKED)
RETURNING *
"""

# If `message_count` has changed, the schedule is stale and the claim's `refresh_at` is kept.
_RESCHEDULE = """
UPDATE sessions SET refresh_at = to_timestamp(%(due)s), refreshed_until = %(until)s
WHERE pk = %(pk)s AND message_count = %(messages)s
"""


class CacheRefresher:
    def __init__(self, resources: WorkerResources) -> None:
        self._resources = resources
        self._backend = resources.backend

    async def start_due_refreshes(self) -> None:
        tasks = self._resources.refresh_tasks
        limit = max(_MAX_CONCURRENT_REFRESHES - len(tasks), 0)
        for row in await self._backend.db.fetch(_CLAIM, {"limit": limit}):
            tasks.start(self._process_due_session(Session(**row)))
        for prefix in await self._resources.prefix_refreshes.claim_due_prefixes():
            tasks.start(self._process_due_prefix(prefix))

    async def _process_due_session(self, session: Session) -> None:
        memory = SessionState.model_validate(session.memory)
        memory.record_refresh(session.refreshed_until)
        warm_until = None
        if (
            (last_call := memory.last_call)
            and (ttl := last_call.markers.history)
            and last_call.is_warm
        ):
            warm_until = last_call.warm_until
            if time.time() > warm_until - REFRESH_LEAD_SECONDS - 1:
                warm_until = await self._refresh_session(session, memory, last_call, ttl)
        due = warm_until - REFRESH_LEAD_SECONDS if warm_until else None
        until = warm_until or session.refreshed_until
        params = {"pk": session.pk, "messages": session.message_count, "due": due, "until": until}
        await self._backend.db.fetch(_RESCHEDULE, params)

    async def _refresh_session(
        self, session: Session, memory: SessionState, last_call: LastCall, ttl: Ttl
    ) -> float | None:
        """Return the cache's new expiry time, or None if the refresh was skipped or failed."""
        config_cache = self._backend.config_cache
        agent = await config_cache.get(get_pinned_agent, session.agent_pk)
        if (route := await self._find_available_route(agent, last_call.route)) is None:
            return None
        policy = await self._resources.get_cache_policy(agent, route)
        if session.unfinished_runs:
            max_refreshes = policy.plan_refreshes_in_run(ttl, last_call.tokens.prompt)
        else:
            max_refreshes = policy.plan_refreshes_between_turns(
                ttl, last_call.tokens.prompt, is_named=memory.is_named
            )
        if (
            max(round((time.time() - last_call.sent_at) / get_refresh_interval(ttl)), 1)
            > max_refreshes
        ):
            return None
        messages = await load_context(self._backend.db, session.pk, memory)
        cached_messages = [message for message in messages if message.seq < last_call.next_seq]
        if not cached_messages or cached_messages[-1].kind == "reply":
            return None
        tenant = await config_cache.get(get_tenant, session.tenant_id)
        request = MessagesRequest(
            agent, tenant.salt, cached_messages, 0, last_call.markers, memory.container
        )
        refresh = StandaloneCall("refresh", request, last_call.route, tenant, session, last_call)
        sent_at = await self._send_refresh(refresh, cache_expires_at=last_call.warm_until)
        return sent_at + TTL_SECONDS[ttl] if sent_at else None

    async def _process_due_prefix(self, prefix: WarmPrefix) -> None:
        config_cache, route = self._backend.config_cache, (prefix.account_id, prefix.model)
        ttl: Ttl = "1h" if prefix.ttl == "1h" else "5m"
        agent = await config_cache.get(get_pinned_agent, prefix.agent_pk)
        if await self._find_available_route(agent, route) is None:
            return
        owner = None if agent.owner == OPERATOR else await config_cache.get(get_tenant, agent.owner)
        request = MessagesRequest(
            agent, owner.salt if owner else "", [_PLACEHOLDER], 0, CacheBreakpoints(ttl)
        )
        cache_expires_at = prefix.refresh_at.timestamp() + REFRESH_LEAD_SECONDS
        sent_at = await self._send_refresh(
            StandaloneCall("refresh", request, route, owner), cache_expires_at
        )
        if sent_at and (remaining_count := prefix.refreshes_left - 1):
            await self._resources.prefix_refreshes.record_use(
                agent.pk, route, ttl, sent_at, remaining_count
            )

    async def _find_available_route(self, agent: PinnedAgent, route_id: RouteId) -> Route | None:
        """Return the route `route_id`, or None if `agent` can no longer use it."""
        config_cache = self._backend.config_cache
        try:
            await config_cache.get(
                resolve_agent, agent.owner, agent.id, None
            )  # Raises if archived.
            accounts = (await config_cache.get(get_current_spec, agent.owner, agent.id)).accounts
            routes = await self._resources.create_router(
                agent, accounts, None
            ).list_available_routes([route_id[1]])
        except WarmloopError:
            return None
        return next((route for route in routes if route.id == route_id), None)

    async def _send_refresh(self, refresh: StandaloneCall, cache_expires_at: float) -> float | None:
        """Return the time that `refresh` was sent, or None unless it was a cache hit."""
        seconds_left = cache_expires_at - time.time() - 1
        if seconds_left <= 0:  # The request would be a cache write.
            return None
        try:
            call = await refresh.send(self._resources, seconds_left)
        except RunFailed:
            return None
        except ProviderError as error:
            if error.kind == "invalid" and "max_tokens" in error.message:
                account = await self._backend.config_cache.get(get_account, refresh.route[0])
                await mark_refresh_unsupported(self._backend.config_cache, account)
            return None
        if call is None:
            return None
        was_cache_hit = call.record.tokens.cache_read > call.record.tokens.rate_limited_input
        return call.sent_at if was_cache_hit else None
