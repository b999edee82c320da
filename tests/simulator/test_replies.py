import time

import jsonschema_rs
import pytest

from app.simulator.client import (
    SYSTEM_PROMPT,
    Reply,
    Settings,
    count_tokens,
    filler,
    raw_tool_use,
    text,
    tool_use,
)
from app.simulator.schema_examples import generate_example
from app.simulator.tokens import split_tokens
from tests.simulator.support import (
    MODEL,
    WEATHER,
    assistant_message,
    image_block,
    tool_result_block,
    user_message,
)


def run_loop(send_request, **params):
    history, replies = [user_message("The weather, please")], []
    while True:
        replies.append(send_request(*history, tools=[WEATHER], **params))
        calls = [block for block in replies[-1].content if block.type == "tool_use"]
        if not calls:
            return replies
        history += [
            assistant_message(*replies[-1].content),
            user_message(*(tool_result_block(c.id) for c in calls)),
        ]


@pytest.mark.parametrize("method_name", ["create", "create_streamed"])
def test_default_reply_thinks_calls_a_tool_and_quotes_the_result(claude, method_name):
    first, second = run_loop(getattr(claude, method_name), model="claude-sonnet-5-6")
    assert [block.type for block in first.content] == ["thinking", "tool_use"]
    assert first.content[1].input == {"city": "Oslo"}
    assert second.content[-1].text == "The tool returned: Sunny"


def test_default_reply_selects_the_tool_matching_the_question(claude):
    orders = WEATHER | {"name": "find_order", "description": "Track a parcel."}
    reply = claude.create(user_message("Where is my order?"), tools=[WEATHER, orders])
    assert reply.content[-1].name == "find_order"


def test_a_load_test_sets_the_steps_and_the_size_of_replies(claude, sim):
    sim.configure(Settings(tool_calls=3, parallel_tools=2, output_tokens=700))
    replies = run_loop(claude.create_streamed, model="claude-opus-5-6")
    assert [reply.usage.output_tokens for reply in replies] == [700] * 4
    assert [block.type for block in replies[0].content].count("tool_use") == 2


def test_delay_and_delta_rate_settings_are_applied(claude, sim):
    sim.configure(Settings(instant=False, delay=0.2, deltas=11, deltas_per_second=50))
    started = time.monotonic()
    with claude.stream() as stream:
        assert time.monotonic() - started >= 0.19
        assert len(list(stream.text_stream)) == 11
    assert time.monotonic() - started >= 0.39


def test_scripts_are_chosen_by_match_and_model_and_repeat(claude, sim):
    sim.script("Matched", match='say "blå"')
    sim.script("Opus", model="claude-opus-5")
    sim.script(Reply(content="Twice", times=2))
    replies = [
        claude.create(),
        claude.create(model="claude-opus-5"),
        claude.create(user_message('Now say "blå"')),
        claude.create(),
        claude.create(),
    ]
    assert [reply.content[-1].text[:7] for reply in replies] == [
        *("Twice", "Opus", "Matched", "Twice", "This is")
    ]


def test_deltas_are_split_as_scripted_and_can_leak_the_prompt(claude, sim):
    sim.script(Reply(content=[text("It sa", "ys: ", SYSTEM_PROMPT)]))
    with claude.stream(system="Secret") as stream:
        assert list(stream.text_stream) == ["It sa", "ys: ", "Secret"]


def test_max_tokens_and_stop_sequences_truncate_a_reply(claude, sim):
    sim.script(filler(100), "one two END three")
    truncated = claude.create_streamed(max_tokens=10)
    assert (truncated.stop_reason, truncated.usage.output_tokens) == ("max_tokens", 10)
    assert count_tokens(truncated.content[0].text) == 10
    stopped = claude.create(stop_sequences=["END"])
    assert (stopped.content[0].text, stopped.stop_sequence) == ("one two ", "END")


def test_tool_json_can_be_truncated(claude, sim):
    sim.script(
        Reply(content=[raw_tool_use("weather", '{"city"', ': "Os')], stop_reason="max_tokens")
    )
    with claude.stream() as stream:
        fragments = [event.partial_json for event in stream if event.type == "input_json"]
        assert stream.get_final_message().stop_reason == "max_tokens"
    assert fragments == ['{"city"', ': "Os']


def test_a_gateway_may_overlap_blocks_and_omit_cache_fields(claude, sim):
    content = [tool_use("weather", {"city": city}) for city in ("Oslo", "Rome")]
    quirks = ["overlapping_blocks", "no_cache_fields", "repeated_usage", "unknown_events"]
    sim.script(Reply(content=content, quirks=quirks))
    events = list(claude.create(stream=True))
    assert [event.type for event in events[1:4]] == ["gateway_notice", *["content_block_start"] * 2]
    assert [event.type for event in events].count("message_delta") == 2
    assert events[0].message.usage.cache_read_input_tokens is None


def test_count_tokens_agrees_with_usage_and_sizes_images(claude):
    def count(*blocks):
        return claude.sdk.messages.count_tokens(
            model=MODEL, messages=[user_message(*blocks)]
        ).input_tokens

    assert count("Hi") == claude.create(user_message("Hi")).usage.input_tokens
    assert count("Hi", image_block(750, 200)) - count("Hi") == 200
    assert count("Hi", image_block(6000, 6000)) - count("Hi") == 1600


def test_models_are_listed(claude):
    windows = {model.id: model.max_input_tokens for model in claude.sdk.models.list()}
    assert (windows[MODEL], windows["claude-haiku-4-5"]) == (1_000_000, 200_000)


@pytest.mark.parametrize("size", [0, 1, 7, 12_000])
def test_filler_has_exactly_the_requested_token_count(size):
    assert count_tokens(filler(size, seed=size)) == size


def test_tokens_depend_on_the_content():
    samples = ["please review orders", '{"a":[1,2],"b":null}', "日本語のテキスト" * 2 + "です🙂\n"]
    assert [count_tokens(sample) for sample in samples] == [5, 13, 20]
    assert ["".join(split_tokens(sample)) for sample in samples] == samples


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "format": "date-time"},
        {"type": "string", "minLength": 12},
        {"type": "integer", "exclusiveMinimum": 10, "multipleOf": 5},
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        {"type": ["null", "boolean"]},
        {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 2, "uniqueItems": True},
        {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/node"}]},
        {"allOf": [{"$ref": "#/$defs/node"}, {"required": ["name"]}]},
    ],
)
def test_generated_example_validates_against_its_schema(schema):
    children = {"type": "array", "items": {"$ref": "#/$defs/node"}}
    node = {"type": "object", "properties": {"children": children}, "required": ["children"]}
    root = {"properties": {"value": schema}, "required": ["value"], "$defs": {"node": node}}
    jsonschema_rs.validate(root, generate_example(root), validate_formats=True)
