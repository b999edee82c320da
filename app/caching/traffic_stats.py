"""Traffic statistics for an agent, from a sample of its runs."""

from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise
from typing import NamedTuple

from async_lru import alru_cache

from app.caching.ttl import CLIENT_SESSION_PRIOR, DEFAULT_PRIOR, ReuseDistribution, ReuseInterval
from app.core import clock
from app.core.db import Database
from app.core.ids import build_id_lower_bound

STATS_TTL_SECONDS = 60
_MAX_CACHED_AGENTS = 20_000
# A busy agent's latest runs are too recent to show long intervals, so older runs are also sampled.
SAMPLE_AGES = [timedelta(minutes=minutes) for minutes in (0, 15, 120, 1500)]
SAMPLE_SIZE = 100

_SELECT_SAMPLE = f"""
SELECT DISTINCT ON (run.id) age = 1 AS is_latest, run.names_session,
       extract(epoch FROM run.created_at - now())::float AS began,
       extract(epoch FROM coalesce(run.finished_at, now()) - now())::float AS finished,
       extract(epoch FROM next.created_at - now())::float AS next_turn,
       CASE WHEN run.status = 'completed' THEN (run.progress ->> 'step')::int - 1 END AS steps,
       coalesce((run.progress ->> 'outlasted_cache')::bool, false) AS outlasted_cache,
       (SELECT sum(value::numeric)::float FROM json_each_text(run.usage)
        WHERE key IN ('input_tokens', 'cache_read_tokens', 'cache_write_tokens')) AS input_tokens
FROM unnest(%(before)s::text[]) WITH ORDINALITY AS sample(before, age),
LATERAL (
    SELECT * FROM runs WHERE agent_owner = %(owner)s AND agent = %(agent)s AND id < before
    ORDER BY id DESC LIMIT {SAMPLE_SIZE}
) run
LEFT JOIN runs next ON (next.session_pk, next.position) = (run.session_pk, run.position + 1)
ORDER BY run.id, age
"""


class SampledRun(NamedTuple):
    """Times are in seconds relative to now, so they are negative."""

    is_latest: bool
    names_session: bool
    began: float
    finished: float
    next_turn: float | None
    steps: int | None
    input_tokens: float
    outlasted_cache: bool = False


@dataclass(frozen=True)
class TrafficStats:
    between_runs: ReuseDistribution
    """The intervals between uses of the shared prefix, across all sessions."""
    in_client_sessions: ReuseDistribution
    in_other_sessions: ReuseDistribution
    multi_step_ratio: float
    """The fraction of runs with several steps, which read what their first call cached."""
    long_wait_ratio: float
    """The fraction of runs that waited between five minutes and an hour between two steps."""
    mean_prompt_tokens: float

    def get_turn_intervals(self, *, is_named: bool) -> ReuseDistribution:
        return self.in_client_sessions if is_named else self.in_other_sessions


class TrafficStatsCache:
    def __init__(self, db: Database) -> None:
        self._db = db
        self.get_stats = alru_cache(_MAX_CACHED_AGENTS, ttl=STATS_TTL_SECONDS)(self._load_stats)

    async def _load_stats(self, owner: str, agent: str) -> TrafficStats:
        id_bounds = [build_id_lower_bound("run", clock.now() - age) for age in SAMPLE_AGES]
        rows = await self._db.fetch(
            _SELECT_SAMPLE, {"owner": owner, "agent": agent, "before": id_bounds}
        )
        return summarize_runs([SampledRun(**row) for row in rows])


def summarize_runs(runs: list[SampledRun]) -> TrafficStats:
    latest = [run for run in runs if run.is_latest]
    turn_intervals: dict[bool, list[ReuseInterval]] = {True: [], False: []}
    for run in runs:
        interval = ReuseInterval(
            (run.next_turn or 0) - run.finished, ended=run.next_turn is not None
        )
        turn_intervals[run.names_session].append(interval)
    step_counts = [run.steps for run in runs if run.steps]
    prompt_sizes = [run.input_tokens / run.steps for run in runs if run.steps]
    return TrafficStats(
        between_runs=ReuseDistribution(
            [
                ReuseInterval(next_run.began - run.finished, True)
                for run, next_run in pairwise(latest)
            ],
            DEFAULT_PRIOR,
        ),
        in_client_sessions=ReuseDistribution(turn_intervals[True], CLIENT_SESSION_PRIOR),
        in_other_sessions=ReuseDistribution(turn_intervals[False], DEFAULT_PRIOR),
        multi_step_ratio=(1 + sum(count > 1 for count in step_counts)) / (1 + len(step_counts)),
        long_wait_ratio=sum(run.outlasted_cache for run in runs) / (1 + len(step_counts)),
        mean_prompt_tokens=sum(prompt_sizes) / max(len(prompt_sizes), 1),
    )
