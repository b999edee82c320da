"""Benchmarks of prompt caching: rate-limited input tokens and input cost."""

import asyncio

from app.simulator.catalog import get_model
from app.simulator.client import Settings, filler
from bench.context import (
    INSTANT,
    PREFIX_TOKENS,
    QUESTION_TOKENS,
    BenchmarkContext,
    IncompleteRunsError,
    Run,
    build_first_turns,
    build_question,
    build_streaming_settings,
    get_total_seconds,
)
from bench.log import CallLog, count_prompt_tokens
from bench.metrics import Metric, Target
from bench.system import System, Turn
from tests.harness import MODEL

_TTL_SECONDS = 300


async def long(
    bench_context: BenchmarkContext[System],
    *,
    calls: int = 40,
    growth: int = 2500,
    deltas: int = 150,
    runs: int = 5,
) -> list[Metric]:
    """One long run on an instant provider, repeated `runs` times to measure CPU time."""
    agent = await bench_context.create_agent(
        calls=calls, growth=growth, replies=build_streaming_settings(deltas).merge(INSTANT)
    )
    cpu_before = await bench_context.get_cpu_seconds()
    finished_runs = await agent.run_sequentially(build_first_turns(runs))
    cpu_seconds = await bench_context.get_cpu_seconds() - cpu_before
    agent.verify_runs(finished_runs)
    first_run_log = CallLog(agent.get_call_log().successful_calls[:calls])
    limit = first_run_log.final_context_tokens
    return [
        Metric(
            "tokens drawn",
            first_run_log.rate_limited_tokens,
            limit,
            Target("<=", 1.02 * limit, "limit + 2%"),
        ),
        Metric("CPU ms a call", 1000 * cpu_seconds / (runs * calls), shares={"agno": 1 / 3}),
    ]


async def terse(
    bench_context: BenchmarkContext[System],
    *,
    calls: int = 40,
    growth: int = 2500,
    deltas: int = 5,
    runs: int = 5,
) -> list[Metric]:
    """`long` with very few deltas, which isolates the CPU cost of a step."""
    _, cpu_metric = await long(bench_context, calls=calls, growth=growth, deltas=deltas, runs=runs)
    return [Metric(cpu_metric.name, cpu_metric.value)]


async def workspace(
    bench_context: BenchmarkContext[System],
    *,
    users: int = 5,
    sessions: int = 6,
    context: int = 20_000,
    growth: int = 420,
) -> list[Metric]:
    """Users who send the same large context in each of their two-call sessions."""
    agent = await bench_context.create_agent(calls=2, growth=growth)
    contexts = {f"user-{index}": filler(context, seed=index + 1) for index in range(users)}
    turns = (
        Turn(build_question(f"{user} {index}"), user=user, context=text)
        for index in range(sessions)
        for user, text in contexts.items()
    )
    agent.verify_runs(await agent.run_sequentially(turns))
    log = agent.get_call_log()
    _require_prompt_size(log, PREFIX_TOKENS + context)
    tokens_without_context_reuse = log.get_min_rate_limited_tokens(
        shared_tokens=log.first_prompt_tokens - context - QUESTION_TOKENS
    )
    limit = tokens_without_context_reuse - users * (sessions - 1) * context
    return [Metric("tokens drawn", log.rate_limited_tokens, limit, shares={"agno": 1 / 4})]


async def burst(
    bench_context: BenchmarkContext[System],
    *,
    runs: int = 50,
    calls: int = 3,
    growth: int = 600,
    delay: float = 1.5,
) -> list[Metric]:
    """Many concurrent runs on a cold cache, with a long delay before each reply."""
    replies = Settings(delay=delay, deltas_per_second=1000)
    agent = await bench_context.create_agent(calls=calls, growth=growth, replies=replies)
    finished_runs = await agent.run_concurrently(build_first_turns(runs))
    agent.verify_runs(finished_runs)
    log = agent.get_call_log()
    limit = log.get_min_rate_limited_tokens(shared_tokens=log.first_prompt_tokens - QUESTION_TOKENS)
    return [
        Metric("tokens drawn", log.rate_limited_tokens, limit, shares={"agno": 1 / 7}),
        Metric("seconds", get_total_seconds(finished_runs), calls * delay),
    ]


async def coffee(
    bench_context: BenchmarkContext[System],
    *,
    chats: int = 4,
    turns: int = 4,
    history: int = 40_000,
    pause: float = 330.0,
) -> list[Metric]:
    """Long chats of two-call turns, with pauses longer than the cache TTL. Runs in real time."""
    agent = await bench_context.create_agent(calls=2, growth=200)

    def build_turn(chat: int, turn: int) -> Turn:
        history_text = f"{filler(history, seed=chat + 1)} " if turn == 0 else ""
        return Turn(history_text + build_question(f"{chat} {turn}"), session=f"chat-{chat}")

    finished_runs: list[Run] = []
    for turn in range(turns):
        await asyncio.sleep(pause if turn else 0)
        finished_runs += await agent.run_sequentially(
            build_turn(chat, turn) for chat in range(chats)
        )
    agent.verify_runs(finished_runs)

    log = agent.get_call_log()
    price = get_model(MODEL).price
    _require_prompt_size(log, PREFIX_TOKENS + history)
    shared_tokens = log.first_prompt_tokens - history - QUESTION_TOKENS
    final_prompt_tokens = [count_prompt_tokens(call) for call in log.final_calls]
    # The final context of all chats, with their shared prefix counted once.
    written_tokens = sum(final_prompt_tokens[-chats:]) - (chats - 1) * shared_tokens
    sent_tokens = sum(
        count_prompt_tokens(call) for call in log.successful_calls if call.output_tokens
    )

    def calculate_cost(write_price: float, refreshed_tokens: float = 0) -> float:
        return (
            written_tokens * write_price
            + (sent_tokens - written_tokens + refreshed_tokens) * read_price
        )

    read_price = float(price.read / price.input)
    write_5m = float(price.write_5m / price.input)
    write_1h = float(price.write_1h / price.input)
    refreshed_tokens = (pause // _TTL_SECONDS) * sum(final_prompt_tokens[:-chats])
    limit = min(calculate_cost(write_5m, refreshed_tokens), calculate_cost(write_1h))
    shares = {"agno": 0.4} if pause > _TTL_SECONDS else {}
    return [Metric("input cost", log.get_input_cost(price), limit, shares=shares)]


def _require_prompt_size(log: CallLog, tokens: int) -> None:
    if log.first_prompt_tokens < 0.99 * tokens:
        raise IncompleteRunsError("a call omitted its context or its history")
