import pytest

from app.simulator.client import Reply, Settings, filler, redacted_thinking, thinking
from tests.simulator.support import (
    WEATHER,
    assistant_message,
    image_block,
    text_block,
    tool_result_block,
    tool_use_block,
    user_message,
    with_cache_control,
)

HI = user_message("Hi")
AUTO = {"type": "ephemeral"}
FORGED_THINKING = {"type": "thinking", "thinking": "", "signature": "forged"}
BAD_PROPERTY = {"type": "object", "properties": {"$top": {}}}
NOT_AN_IMAGE = {"type": "base64", "media_type": "image/png", "data": "aGVsbG8="}


@pytest.mark.parametrize(
    ("messages", "expected_message"),
    [
        ([HI, assistant_message(tool_use_block("a")), HI], "without `tool_result`"),
        (
            [
                HI,
                assistant_message(tool_use_block("a"), tool_use_block("b")),
                user_message(tool_result_block("a")),
            ],
            "immediately after: b",
        ),
        (
            [
                HI,
                assistant_message(tool_use_block("a")),
                user_message("First", tool_result_block("a")),
            ],
            "without `tool_result`",
        ),
        ([user_message(tool_result_block("a"))], "unexpected `tool_use_id`"),
        (
            [
                HI,
                assistant_message(tool_use_block("a"), tool_use_block("a")),
                user_message(tool_result_block("a")),
            ],
            "must be unique",
        ),
        ([user_message("")], "must be non-empty"),
        ([user_message(" \n")], "non-whitespace"),
        ([HI, assistant_message(), HI], "non-empty content"),
        ([user_message(text_block("Hi") | {"parsed_output": 1})], "parsed_output: Extra inputs"),
        ([user_message(tool_use_block("a"))], "'tool_use' does not match"),
        (
            [HI, assistant_message(with_cache_control(FORGED_THINKING)), HI],
            "not permitted on thinking",
        ),
        ([HI, assistant_message(FORGED_THINKING), HI], "Invalid `signature`"),
        ([user_message(*[with_cache_control("Hi")] * 5)], "Found 5"),
        (
            [user_message(with_cache_control("Hi"), with_cache_control("Ho", "1h"))],
            "must not come after",
        ),
        ([HI, assistant_message("The answer is")], "prefill"),
        ([{"role": "system", "content": "Hi"}, HI], "must follow a user message"),
        ([user_message({"type": "image", "source": NOT_AN_IMAGE})], "Could not process image"),
        ([user_message(image_block(10, 10, "image/jpeg"))], "does not match the media type"),
        ([user_message(image_block(9000, 10))], "dimensions"),
    ],
)
def test_invalid_conversation_returns_400(claude, messages, expected_message):
    error = claude.create_error(*messages)
    assert (error.status_code, error.type) == (400, "invalid_request_error")
    assert expected_message in error.api_message


@pytest.mark.parametrize(
    ("params", "expected_message"),
    [
        ({"extra_body": {"temperature": 0}}, "temperature"),
        ({"thinking": {"type": "disabled"}}, "thinking.type.disabled"),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, "thinking.type.enabled"),
        ({"tools": [WEATHER], "tool_choice": {"type": "any"}}, "tool_choice"),
        ({"tools": [WEATHER | {"name": "get weather"}]}, "name: String should match"),
        ({"tools": [WEATHER | {"input_schema": BAD_PROPERTY}]}, "$top"),
        ({"tools": [WEATHER, WEATHER]}, "must be unique"),
        ({"system": [with_cache_control("Hi")] * 4, "cache_control": AUTO}, "Found 5"),
        (
            {"messages": [user_message(with_cache_control("Hi", "1h"))], "cache_control": AUTO},
            "differs",
        ),
        ({"max_tokens": 0, "stream": True}, "max_tokens: 0"),
        ({"max_tokens": 128_001}, "maximum"),
        ({"model": "claude-haiku-4-5", "system": filler(270_000)}, "prompt is too long"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameters_return_400(claude, params, expected_message):
    error = claude.create_error(**params)
    assert error.status_code == 400
    assert expected_message in error.api_message


def test_a_retired_model_is_not_found(claude):
    assert claude.create_error(model="claude-sonnet-4-5").status_code == 404


def test_consecutive_messages_of_one_role_are_one_turn(claude):
    history = (
        HI,
        HI,
        assistant_message(tool_use_block("a"), tool_use_block("b")),
        user_message(tool_result_block("a")),
        user_message(tool_result_block("b")),
        HI,
    )
    assert claude.create(*history).stop_reason == "end_turn"


def test_a_later_turn_may_reuse_a_tool_use_id(claude):
    assert (
        claude.create(
            HI, *[assistant_message(tool_use_block("a")), user_message(tool_result_block("a"))] * 2
        ).stop_reason
        == "end_turn"
    )


def test_a_paused_turn_may_be_sent_back(claude, sim):
    sim.script(Reply(content="Searching", stop_reason="pause_turn"))
    paused = claude.create(HI)
    assert claude.create(HI, assistant_message(*paused.content)).stop_reason == "end_turn"


class TestThinking:
    @pytest.fixture
    def history(self, claude, sim):
        """A history of three turns, each with thinking blocks."""
        sim.script(Reply(content=[thinking("Hmm"), redacted_thinking(), "Done"], times=3))
        history = [HI]
        for _ in range(3):
            reply = claude.create_streamed(*history, system="Be kind")
            history += [assistant_message(*(block.to_dict() for block in reply.content)), HI]
        return history

    def test_unchanged_history_is_accepted_regardless_of_breakpoints(self, claude, history):
        assert (
            claude.create(*history, system=[with_cache_control("Be kind")]).stop_reason
            == "end_turn"
        )

    def test_thinking_is_bound_to_system_tools_and_messages(self, claude, history):
        for error in (
            claude.create_error(*history, system="Be brief"),
            claude.create_error(*history, system="Be kind", tools=[WEATHER]),
            claude.create_error(user_message("Edited"), *history[1:], system="Be kind"),
        ):
            assert "messages.1.content.0" in error.api_message
            assert "bound to a different conversation" in error.api_message

    def test_thinking_text_cannot_be_altered(self, claude, history):
        history[1]["content"][0]["thinking"] = "Aha"
        assert "Invalid `signature`" in claude.create_error(*history, system="Be kind").api_message

    def test_gap_is_rejected_until_all_later_thinking_is_removed(self, claude, history):
        history[3] = assistant_message("Done")
        assert "messages.5.content.0" in claude.create_error(*history, system="Be kind").api_message
        history[5] = assistant_message("Done")
        assert claude.create(*history, system="Be kind").stop_reason == "end_turn"

    def test_mismatched_blocks_are_dropped_on_request(self, claude, history):
        reply = claude.create(
            *history,
            thinking={
                "type": "adaptive",
                "block_binding": {"prefix_mismatch_behavior": "drop_block"},
            },
            extra_headers={"anthropic-beta": "thinking-binding-controls-2026-08-01"},
        )
        assert [t["reason"] for t in reply.input_transformations] == ["prefix_binding_mismatch"] * 6

    def test_another_model_or_account_drops_thinking_unbilled(
        self, claude, history, server, connect
    ):
        def count_input_tokens(client, **params):
            return client.create(*history, system="Be kind", **params).usage.input_tokens

        other_organization = server.for_key()
        other_organization.configure(Settings(organization=other_organization.key))
        assert count_input_tokens(claude, model="claude-opus-5-5") == count_input_tokens(claude)
        assert (
            count_input_tokens(claude, model="claude-haiku-5-5")
            == count_input_tokens(connect(other_organization))
            < count_input_tokens(claude)
        )
