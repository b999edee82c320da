"""Replays recorded Claude API responses through runs of the installed wheel."""

import json
import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

import pytest

from tests.harness import MODEL
from tests.installed.recordings import CLOSING_TEXT, ReplayServer, load_replays

DIRECTORY = os.environ.get("RECORDINGS")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(1800),
    pytest.mark.skipif(not DIRECTORY, reason="needs RECORDINGS, a directory of recordings"),
]

LEDGER_FIELDS = {
    "input_tokens": "input_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "output_tokens": "output_tokens",
}


def select_blocks(message, block_type):
    return [block for block in message["content"] if block["type"] == block_type]


def select_resendable_blocks(message):
    """Omit blank text blocks with no adjacent text, which the provider is assumed to reject."""
    resendable = []
    for is_text, group in groupby(message["content"], lambda block: block["type"] == "text"):
        blocks = list(group)
        if not is_text or any(block["text"].strip() for block in blocks):
            resendable += blocks
    return resendable


def normalize_blocks(blocks):
    """Omit fields that the provider treats as absent. Serialize `input` to compare key order."""
    normalized = []
    for block in blocks:
        fields = {name: value for name, value in block.items() if value is not None}
        if fields.get("caller") == {"type": "direct"}:
            del fields["caller"]
        if "input" in fields:
            fields["input"] = json.dumps(fields["input"])
        normalized.append(fields)
    return normalized


def compare_replay(api, agent, endpoint, server, index, message):
    """Run one replay and the request after it. Return `(actual, expected)` for each aspect."""
    events = api.stream_run(agent, server.format_input(index)).read()
    run = api.get_run(events[0].data.run_id)
    if len(server.requests[index]) == 1:
        api.run(agent, "Go on.", session_id=run.session_id)

    text = "".join(block["text"] for block in select_blocks(message, "text"))
    deltas = [event.data for event in events.filter_by_name("text.delta")]
    is_final = message["stop_reason"] not in ("tool_use", "pause_turn")
    # With `iterations`, the top-level counts omit some billed tokens.
    iterations = message["usage"].get("iterations") or [message["usage"]]
    record = api.calls(run_id=run.id)[-1]
    turns = server.requests[index][-1]["messages"]
    resent = [block for turn in turns if turn["role"] == "assistant" for block in turn["content"]]
    calls = [call for call in list(endpoint.calls) if call.headers["Warmloop-Run"] == run.id]
    return {
        "status": ((run.status, run.error), ("completed", None)),
        "streamed text": ("".join(delta.text for delta in deltas if delta.step == 1), text),
        "output": (run.output, text if is_final else CLOSING_TEXT),
        "tokens": (
            {field: record[field] for field in LEDGER_FIELDS.values()},
            {
                field: sum(p.get(name) or 0 for p in iterations)
                for name, field in LEDGER_FIELDS.items()
            },
        ),
        "tool input": (
            sorted(json.dumps(call.json) for call in calls),
            sorted(json.dumps(use["input"]) for use in select_blocks(message, "tool_use")),
        ),
        "history": (normalize_blocks(resent), normalize_blocks(select_resendable_blocks(message))),
    }


def test_recorded_replies_produce_expected_text_tokens_and_history(stack):
    replays = load_replays(Path(DIRECTORY))
    assert replays, f"{DIRECTORY} has no *.jsonl.gz file with a successful reply"
    admin, endpoint = stack.admin, stack.tools.add()
    names = {use["name"] for item in replays for use in select_blocks(item.message, "tool_use")}
    api = stack.create_client(admin.create_key(admin.put_tenant()).key)
    agent = admin.put_agent(
        prompt=admin.put_prompt(text="You are a helpful assistant."),
        models=[MODEL],
        tools=[endpoint.tool(name=name) for name in sorted(names)],
        cache_lifetime="5m",  # No refreshes.
        compact_at_tokens=None,
    )

    with ReplayServer(replays) as server, ThreadPoolExecutor(4) as pool:
        limits = dict.fromkeys(["requests", "input_tokens", "output_tokens"], 10**9)
        admin.put_account(api_key="unused", base_url=server.url, limits=limits)
        futures = [
            pool.submit(compare_replay, api, agent, endpoint, server, index, replay.message)
            for index, replay in enumerate(replays)
        ]
        mismatches = [
            (replay.name, aspect, actual, expected)
            for replay, future in zip(replays, futures, strict=True)
            for aspect, (actual, expected) in future.result().items()
            if actual != expected
        ]

    for name, aspect, actual, expected in mismatches:
        print(f"{name}: {aspect}\n  actual:   {actual!r:.2000}\n  expected: {expected!r:.2000}")
    print(f"{len(replays)} replays, {len({name for name, *_ in mismatches})} with a mismatch")
    shortened = [
        r.name for r in replays if select_resendable_blocks(r.message) != r.message["content"]
    ]
    print(f"{len(shortened)} are resent without a blank text block: {shortened}")
    assert Counter(aspect for _, aspect, *_ in mismatches) == {}
