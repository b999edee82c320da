"""Property tests of the serialized request body."""

import json
from dataclasses import replace
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from app.agents.schemas import AgentSpec
from app.agents.service import PinnedAgent
from app.caching.request_builder import MessagesRequest
from app.core.ids import OPERATOR
from app.core.sanitize import build_text_block, dumps
from app.providers.cache_control import CacheBreakpoints
from app.sessions.transcript import Message

fast_settings = settings(derandomize=True, database=None, deadline=None, max_examples=40)

SALT = "zq5a175a175a175a175a17"
THINKING_BLOCKS = [
    {"type": "thinking", "thinking": "", "signature": "abc"},
    {"type": "redacted_thinking", "data": "abc"},
]

texts = st.text(' "\\{}[],aé🚲', min_size=1, max_size=6).map(build_text_block)
user_messages = st.tuples(
    st.sampled_from(["context", "input", "results", "note"]),
    st.lists(texts, min_size=1, max_size=2),
)
assistant_messages = st.tuples(
    st.just("reply"), st.lists(texts | st.sampled_from(THINKING_BLOCKS), min_size=1, max_size=3)
)


@st.composite
def requests(draw, owners=(OPERATOR, "acme")):
    tools = draw(st.sampled_from([[], [{"type": "clock"}]]))
    spec = AgentSpec(prompt="p", models=["m"], tools=tools)
    owner = draw(st.sampled_from(owners))
    agent = PinnedAgent(1, owner, "a", 1, spec, 'Be "kind".', owns_prompt=True, canary="zqcanary")
    history = [
        draw(user_messages),
        *draw(st.lists(user_messages | assistant_messages, max_size=10)),
    ]
    messages = [
        Message.from_content(seq, kind, dumps(blocks).encode())
        for seq, (kind, blocks) in enumerate(history)
    ]
    ttls = st.sampled_from([None, "5m", "1h"])
    breakpoints = CacheBreakpoints.from_level(draw(st.integers(0, 3)), draw(ttls), draw(ttls))
    return MessagesRequest(agent, SALT, messages, max_tokens=100, breakpoints=breakpoints)


def parse_body(request):
    return json.loads(request.build_body("m", 1000))


def list_blocks(request):
    body = parse_body(request)
    history = (block for turn in body["messages"] for block in turn["content"])
    return [*body.get("tools", []), *body["system"], *history]


def list_blocks_without_breakpoints(request):
    return [{k: v for k, v in b.items() if k != "cache_control"} for b in list_blocks(request)]


@fast_settings
@given(requests())
def test_breakpoints_are_bounded_ordered_and_never_on_thinking(request):
    marked = [block for block in list_blocks(request) if "cache_control" in block]

    ttls = [block["cache_control"].get("ttl", "5m") for block in marked]
    tier_count = sum(ttl is not None for ttl in request.breakpoints)
    assert min(tier_count, 1) <= len(marked) <= [0, 1, 2, 4][tier_count]
    assert all(block["type"] == "text" for block in marked)
    assert ("5m", "1h") not in pairwise(ttls)


@fast_settings
@given(requests())
def test_every_block_is_sent_in_order_in_alternating_turns(request):
    stored = [block for message in request.messages for block in message.blocks]

    roles = [turn["role"] for turn in parse_body(request)["messages"]]
    assert list_blocks_without_breakpoints(request)[-len(stored) :] == stored
    assert roles == [("user", "assistant")[n % 2] for n in range(len(roles))]


@fast_settings
@given(requests(), st.integers(1, 10))
def test_an_earlier_request_is_a_prefix_of_a_later_one(request, length):
    earlier = list_blocks_without_breakpoints(replace(request, messages=request.messages[:length]))

    assert list_blocks_without_breakpoints(request)[: len(earlier)] == earlier


@fast_settings
@given(requests(owners=[OPERATOR]))
def test_salt_starts_the_messages_of_a_shared_agent(request):
    body, other_body = parse_body(request), parse_body(replace(request, salt="zqanother"))

    assert SALT in body["messages"][0]["content"][0]["text"]
    assert body | {"messages": []} == other_body | {"messages": []}


@fast_settings
@given(requests(owners=["acme"]))
def test_salt_starts_the_prompt_of_a_tenant_agent(request):
    assert SALT in str(list_blocks(request)[0])
