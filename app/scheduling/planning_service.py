"""Builds a capacity plan per route, from a given workload or an agent's recorded runs."""

from pydantic import Field, model_validator

from app.agents.schemas import AgentSpec
from app.agents.service import resolve_agent
from app.backend import Backend
from app.billing.price_table import load_prices
from app.billing.schemas import Price
from app.core import clock
from app.core.errors import UnprocessableContent
from app.core.ids import OPERATOR
from app.core.schemas import ModelId, RequestModel, ResponseModel, Slug
from app.providers.accounts.schemas import Limits
from app.providers.accounts.service import load_accounts
from app.providers.rate_limits import Bucket
from app.providers.route import Route, build_routes
from app.scheduling.capacity import PoolView, read_capacity
from app.scheduling.planner import Capacity, Workload, plan_capacity

# Each completed run counts as one session, and its first call's cache read as its prefix.
_SELECT_RECORDED_WORKLOAD = """
WITH steps AS (
    SELECT calls.*, stalled_seconds, prompt,
           prompt - lag(prompt) OVER (PARTITION BY run_id ORDER BY started_at) AS growth
    FROM (
        SELECT id, (progress ->> 'stalled_seconds')::numeric AS stalled_seconds FROM runs
        WHERE agent_owner = %(owner)s AND agent = %(agent)s AND status = 'completed'
        ORDER BY id DESC LIMIT 500
    ) recent JOIN calls ON run_id = recent.id, LATERAL (
        SELECT input_tokens + cache_read_tokens + cache_write_5m_tokens + cache_write_1h_tokens
    ) total(prompt)
    WHERE ended_at IS NOT NULL AND shared_tokens > 0
), sample AS (
    SELECT count(*) AS calls, avg(output_tokens) AS output,
           (array_agg(greatest(shared_tokens, cache_read_tokens) ORDER BY step))[1] AS prefix,
           (array_agg(prompt ORDER BY step))[1] AS first,
           extract(epoch FROM max(ended_at) - min(started_at)) - min(stalled_seconds) AS seconds
    FROM steps GROUP BY run_id
)
SELECT round(avg(prefix))::int AS prefix_tokens,
       round(greatest(avg(first - prefix), 0))::int AS opening_tokens,
       (SELECT coalesce(round(avg(growth)), 0)::int FROM steps WHERE growth >= 0)
           AS tokens_per_call,
       round(avg(calls))::int AS calls,
       round(sum(output * calls) / sum(calls))::int AS output_tokens,
       round(greatest(sum(seconds) / sum(calls), 0.001), 3)::float AS seconds_per_call
FROM sample HAVING count(*) > 0
"""


class PlanCreate(RequestModel):
    agent: Slug | None = None
    """Plan for its routes and, unless `workload` is given, for its last 500 completed runs."""
    tenant: Slug | None = None
    """The agent's owner, if it is not a shared one."""
    workload: Workload | None = None
    models: list[ModelId] | None = Field(None, min_length=1, max_length=16)
    """By default, the agent's."""
    limits: Limits | None = None
    """Limits per minute. Defaults to each account's discovered or configured limits."""

    @model_validator(mode="after")
    def _check_required_fields(self) -> PlanCreate:
        if not self.agent and not (self.workload and self.models):
            raise ValueError("give an `agent`, or a `workload` and `models`")
        return self


class RoutePlan(Capacity):
    account: str | None
    """Null if the request supplied `limits`."""
    model: str
    limits: dict[Bucket, int]


class PlanView(ResponseModel):
    workload: Workload
    routes: list[RoutePlan]
    """Each plan assumes exclusive use of its buckets, so plans that share buckets do not add up."""


async def build_capacity_plan(backend: Backend, body: PlanCreate) -> PlanView:
    workload = body.workload
    models = body.models or []
    allowed_accounts = None
    if body.agent:
        agent = await backend.config_cache.get(
            resolve_agent, body.tenant or OPERATOR, body.agent, None
        )
        spec = AgentSpec.load_stored(agent.spec)
        models = models or spec.models
        allowed_accounts = spec.accounts
        params = {"owner": agent.owner, "agent": agent.id}
        if not workload and (
            recorded := await backend.db.fetch_one(_SELECT_RECORDED_WORKLOAD, params)
        ):
            workload = Workload(
                **recorded, compact_at_tokens=spec.compact_at_tokens, max_tokens=spec.max_tokens
            )
    if workload is None:
        raise UnprocessableContent(
            "no_traffic", "The agent has completed no run yet. Describe a `workload`."
        )

    plans = []
    prices = await backend.config_cache.get(load_prices)
    accounts = await backend.config_cache.get(load_accounts)
    pools = [] if body.limits else await read_capacity(backend)
    for model in models:
        price = prices.require(model)
        if body.limits:
            plans.append(
                _build_route_plan(None, model, workload, body.limits.get_bucket_limits(), price)
            )
            continue
        for route in build_routes([model], accounts, prices, clock.now()):
            if route.account.is_allowed_by(allowed_accounts):
                limits = _get_route_limits(route, pools)
                plans.append(
                    _build_route_plan(route.account.id, model, workload, limits, route.price)
                )
    return PlanView(workload=workload, routes=plans)


def _build_route_plan(
    account: str | None, model: str, workload: Workload, limits: dict[Bucket, int], price: Price
) -> RoutePlan:
    capacity = plan_capacity(workload, limits, price)
    return RoutePlan(account=account, model=model, limits=limits, **dict(capacity))


def _get_route_limits(route: Route, pools: list[PoolView]) -> dict[Bucket, int]:
    limits = Limits(**route.pool_owner.limits).get_bucket_limits()
    names = {route.model, route.price.model}  # A pool lists a dated model only if an account does.
    for pool in pools:
        if route.account.id in pool.accounts and names.intersection(pool.models):
            limits |= {bucket.bucket: bucket.limit for bucket in pool.buckets if bucket.limit}
    return limits
