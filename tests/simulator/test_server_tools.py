import pytest

from app.simulator.client import Reply
from tests.simulator.support import (
    WEATHER,
    assistant_message,
    text_block,
    tool_result_block,
    tool_use_block,
    user_message,
)

HI = user_message("Hi")
SEARCH_TOOL = {"type": "web_search_20260209", "name": "web_search"}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}


@pytest.mark.parametrize(
    "messages",
    [
        [
            assistant_message(SEARCH, tool_use_block("a")),
            user_message(tool_result_block("a"), "Summarize"),
        ],
        [
            assistant_message(SEARCH, tool_use_block("a")),
            user_message(tool_result_block("a")),
            user_message("Summarize"),
        ],
        [assistant_message(SEARCH), user_message("Continue")],
        [assistant_message(SEARCH), HI, assistant_message("Hello"), HI],
    ],
)
def test_text_cannot_follow_a_pending_server_tool_use(claude, messages):
    error = claude.create_error(HI, *messages)
    assert error.api_message.startswith("messages.1: `web_search` tool use with id `srvtoolu_1`")


def test_text_can_follow_a_finished_server_tool_use(claude):
    messages = [
        HI,
        assistant_message(SEARCH, SEARCH_RESULT, tool_use_block("a")),
        user_message(tool_result_block("a"), "Summarize"),
    ]
    assert claude.create(*messages).stop_reason == "end_turn"


@pytest.mark.parametrize(
    "messages",
    [
        [assistant_message(SEARCH)],
        [assistant_message(SEARCH, tool_use_block("a")), user_message(tool_result_block("a"))],
    ],
)
def test_an_unscripted_reply_resolves_the_pending_use(claude, messages):
    reply = claude.create_streamed(HI, *messages)
    assert reply.content[0].tool_use_id == "srvtoolu_1"
    content = [block.to_dict() for block in reply.content]
    assert claude.create(HI, *messages, assistant_message(*content), HI).stop_reason == "end_turn"


def test_a_web_tool_needs_its_container_until_the_turn_ends(claude, sim):
    tools = [SEARCH_TOOL, WEATHER]
    sim.script(Reply(content=[SEARCH, tool_use_block("a")]))
    events = list(claude.create(HI, tools=tools, stream=True))
    assert events[0].message.container is None
    container_id = events[-2].delta.container.id

    messages = [
        HI,
        assistant_message(SEARCH, tool_use_block("a")),
        user_message(tool_result_block("a")),
    ]
    assert "container_id is required" in claude.create_error(*messages, tools=tools).api_message
    assert (
        claude.create(*messages, tools=tools, container=container_id).container.id == container_id
    )
    finished = [*messages, assistant_message(SEARCH_RESULT, "Done"), HI]
    assert claude.create(*finished, tools=tools).container is None


@pytest.mark.parametrize(
    "change", [{"allowed_callers": ["direct"]}, {"type": "web_search_20250305"}]
)
def test_a_direct_or_older_web_tool_has_no_container(claude, sim, change):
    sim.script(Reply(content=[SEARCH]))
    messages = [
        HI,
        assistant_message(SEARCH, SEARCH_RESULT, tool_use_block("a")),
        user_message(tool_result_block("a")),
    ]
    assert claude.create(*messages, tools=[SEARCH_TOOL | change, WEATHER]).container is None


def test_whitespace_is_accepted_only_between_text_blocks_of_a_reply(claude):
    assert claude.create(HI, assistant_message("One.", " ", "Two."), HI).stop_reason == "end_turn"
    for messages in (
        [HI, assistant_message(" ", "One."), HI],
        [
            HI,
            assistant_message("One.", "\n", tool_use_block("a")),
            user_message(tool_result_block("a")),
        ],
        [user_message("One.", " ", "Two.")],
        [
            HI,
            assistant_message(tool_use_block("a")),
            user_message(
                tool_result_block("a", [text_block("One."), text_block(" "), text_block("Two.")])
            ),
        ],
    ):
        assert "non-whitespace" in claude.create_error(*messages).api_message
