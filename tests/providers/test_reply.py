"""Assembling a reply from its stream events."""

import json
from itertools import chain, zip_longest

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.providers.errors import ProviderError
from app.providers.reply import Reply

fast_settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)

START = {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
END = [{"type": "message_delta", "delta": {"stop_reason": "end_turn"}}, {"type": "message_stop"}]

words = st.text('ab"\\é🚲', min_size=1, max_size=8)
blocks = st.one_of(
    st.fixed_dictionaries({"type": st.just("text"), "text": words}),
    st.fixed_dictionaries(
        {"type": st.just("thinking"), "thinking": words | st.just(""), "signature": words}
    ),
    st.fixed_dictionaries({"type": st.just("redacted_thinking"), "data": words}),
    st.fixed_dictionaries(
        {
            "type": st.just("tool_use"),
            "id": st.uuids().map(str),
            "name": st.just("lookup"),
            "input": st.dictionaries(words, words | st.integers(), max_size=3),
        }
    ),
)


def build_block_events(index, block, chunk_size=3):
    start = dict(block)
    deltas = []
    for field in ("text", "thinking", "signature"):
        if field in block:
            start[field] = ""
            deltas += [
                {"type": f"{field}_delta", field: part}
                for part in split_text(block[field], chunk_size)
            ]
    if "input" in block:
        start["input"] = {}
        arguments = split_text(json.dumps(block["input"]), chunk_size)
        deltas += [{"type": "input_json_delta", "partial_json": chunk} for chunk in arguments]
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def split_text(text, chunk_size):
    return [text[start : start + chunk_size] for start in range(0, len(text), chunk_size)]


def assemble_reply(*events):
    reply = Reply()
    for event in events:
        reply.apply_event(event)
    return reply


@fast_settings
@given(st.lists(blocks, max_size=5), st.integers(1, 9), st.booleans())
def test_blocks_round_trip_for_any_chunking_and_interleaving(content, chunk_size, interleaved):
    streams = [build_block_events(index, block, chunk_size) for index, block in enumerate(content)]
    events = filter(None, chain(*(zip_longest(*streams) if interleaved else streams)))

    reply = assemble_reply(START, {"type": "ping"}, *events, {"type": "novel"}, *END)

    assert (reply.is_complete, reply.blocks) == (True, content)
    assert [list(use["input"]) for use in reply.tool_uses] == [
        list(block["input"]) for block in content if "input" in block
    ]


@fast_settings
@given(st.lists(blocks, max_size=5))
def test_a_reply_that_is_not_streamed_gives_the_same_blocks(content):
    reply = Reply()

    reply.apply_message({"content": content, "stop_reason": "end_turn"})

    assert reply.blocks == content


def test_a_stream_that_ends_early_yields_no_blocks():
    reply = assemble_reply(START, *build_block_events(0, {"type": "text", "text": "Hello"}), END[0])

    assert (reply.is_complete, reply.blocks) == (False, [])


def test_thinking_without_a_signature_is_dropped():
    thinking_block = {"type": "thinking", "thinking": "Hm", "signature": ""}

    assert assemble_reply(START, *build_block_events(0, thinking_block), *END).blocks == []


def test_later_counts_replace_earlier_ones_unless_null():
    reports = [
        {"input_tokens": 1000, "output_tokens": 20},
        {"input_tokens": None, "output_tokens": 50},
    ]

    reply = assemble_reply(START, *(END[0] | {"usage": usage} for usage in reports), END[1])

    assert reply.usage == {"input_tokens": 1000, "output_tokens": 50}


def test_an_error_event_is_classified():
    with pytest.raises(ProviderError) as exc_info:
        assemble_reply(START, {"type": "error", "error": {"type": "overloaded_error"}})

    assert exc_info.value.kind == "overloaded"


TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {}}
MALFORMED_STREAMS = {
    "no start": END,
    "no stop reason": [START, END[1]],
    "negative usage": [START, END[0] | {"usage": {"output_tokens": -1}}],
    "delta without a block": [START, build_block_events(0, TOOL_USE)[1]],
    "nameless tool": [START, *build_block_events(0, TOOL_USE | {"name": None}), *END],
    "second start": [START, *build_block_events(0, TOOL_USE), START, *END],
}


@pytest.mark.parametrize("name", MALFORMED_STREAMS)
def test_malformed_stream_raises(name):
    with pytest.raises((ValueError, LookupError, TypeError)):
        assemble_reply(*MALFORMED_STREAMS[name])
