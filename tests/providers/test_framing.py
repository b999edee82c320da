"""Any framing that loses no data gives the same reply."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.billing.tokens import TokenCounts
from app.providers.reply import Reply
from app.providers.sse import SseDecoder
from app.providers.usage import merge_usage

TEXT = "Zoë 🚲 \u2028 data: x"
EVENTS = [
    {"type": "message_start", "message": {"usage": {"input_tokens": 10}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": TEXT}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 5}},
    {"type": "message_stop"},
]
KEEP_ALIVES = [[": ping"], ["data:"], ["data: ping"], ["event: ping"], ["id: 1", "retry: 5"], []]


def decode_stream(body, chunk_size=1000):
    decoder = SseDecoder()
    reply = Reply()
    for start in range(0, len(body), chunk_size):
        for event in decoder.feed(body[start : start + chunk_size]):
            reply.apply_event(event)
    for event in decoder.flush():
        reply.apply_event(event)
    return reply


def frame_events(events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    space=st.sampled_from(["", " "]),
    indent=st.sampled_from([None, 1]),
    type_location=st.sampled_from(["event", "data", "both"]),
    keep_alive=st.sampled_from(KEEP_ALIVES),
    bom=st.sampled_from(["", "\ufeff"]),
    ends_with_newline=st.booleans(),
    chunk_size=st.integers(1, 300),
)
def test_framing_does_not_change_the_reply(
    newline, space, indent, type_location, keep_alive, bom, ends_with_newline, chunk_size
):
    lines = []
    for event in EVENTS:
        data = {
            key: value for key, value in event.items() if (key, type_location) != ("type", "event")
        }
        lines += [*keep_alive, ""] if lines else []
        lines += [] if type_location == "data" else [f"event:{space}{event['type']}"]
        text = json.dumps(data, indent=indent, ensure_ascii=False)
        lines += [*(f"data:{space}{line}" for line in text.split("\n")), ""]
    body = bom + newline.join([*lines, ""] if ends_with_newline else lines[:-1])

    reply = decode_stream(body.encode(), chunk_size)

    assert (reply.is_complete, reply.blocks) == (True, [{"type": "text", "text": TEXT}])
    assert reply.usage == {"input_tokens": 10, "output_tokens": 5}


def test_message_stop_is_still_required():
    assert not decode_stream(frame_events(EVENTS[:-1]) + b"data: [DONE]\n\n").is_complete


@pytest.mark.parametrize(
    "damaged", [b'data: {"type": "content_block_de\n\n', b"event: content_block_delta\ndata: x\n\n"]
)
def test_a_damaged_event_is_never_skipped(damaged):
    with pytest.raises(ValueError, match="not JSON"):
        decode_stream(frame_events(EVENTS[:3]) + damaged + frame_events(EVENTS[3:]))


def test_blocks_with_one_index_or_no_start_are_all_kept():
    use = {"type": "tool_use", "id": "call_1", "name": "lookup", "input": '{"id": 7}'}
    start = {"type": "content_block_start", "index": 0, "content_block": use}
    stop = {"type": "message_delta", "delta": {"stop_reason": None}}

    reply = decode_stream(frame_events([EVENTS[0], EVENTS[2], start, stop, EVENTS[-1]]))

    assert reply.blocks == [{"type": "text", "text": TEXT}, use | {"input": {"id": 7}}]
    assert reply.stop_reason == "tool_use"


def test_a_character_that_is_split_between_deltas_is_joined():
    halves = [EVENTS[2] | {"delta": {"type": "text_delta", "text": t}} for t in "\ud83d\udeb2"]

    assert decode_stream(frame_events([*EVENTS[:2], *halves, *EVENTS[3:]])).text == "🚲"


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["Cited.", " ", "Also cited."], ["Cited.", " ", "Also cited."]),
        (["\n", "Cited.", "\n"], ["\nCited.\n"]),
        ([" ", ""], []),
    ],
)
def test_whitespace_next_to_text_is_preserved(texts, expected):
    reply = Reply()

    blocks = [{"type": "text", "text": text} for text in texts]
    reply.apply_message({"content": blocks, "stop_reason": "end_turn"})

    assert [block["text"] for block in reply.blocks] == expected


def build_usage(input=None, read=None, written=None):
    return {
        "input_tokens": input,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
    }


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ((10_000,), (0,), (10_000, 0, 0)),
        ((10, 9000, 990), (0, 0, 0), (10, 9000, 990)),
        ((10, 9000, 990), (10, 0, 0), (10, 9000, 990)),
        ((0,), (10_000,), (10_000, 0, 0)),
        ((10_000,), (0, 9000, 1000), (0, 9000, 1000)),
        ((10_000,), (1000, 9000), (1000, 9000, 0)),
        ((10_000,), (None, 9000), (1000, 9000, 0)),
        ((10_000,), (None, 10_000), (0, 10_000, 0)),
        ((10, 0, 9000), (10, 9000, 0), (10, 9000, 0)),
        ((50,), (None, 9000), (50, 9000, 0)),
        ((2000,), (15_000, 2000), (15_000, 2000, 0)),
    ],
)
def test_each_prompt_token_counts_once(first, last, expected):
    usage = merge_usage(merge_usage({}, build_usage(*first)), build_usage(*last))

    tokens = TokenCounts.from_usage(usage)
    assert (tokens.input, tokens.cache_read, tokens.cache_write) == expected
