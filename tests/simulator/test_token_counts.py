import pytest

from app.simulator.client import filler
from tests.simulator.support import (
    MODEL,
    WEATHER,
    assistant_message,
    build_pdf,
    build_pdf_block,
    image_block,
    user_message,
    with_cache_control,
)

OLDER_MODEL = "claude-haiku-4-5"


@pytest.fixture
def count_input(claude):
    def count_input(*messages, model=MODEL, **params):
        messages = messages or [user_message("Hi")]
        return claude.sdk.messages.count_tokens(
            model=model, messages=messages, **params
        ).input_tokens

    return count_input


@pytest.mark.parametrize(
    ("model_id", "expected_types"),
    [
        ("claude-sonnet-5-5", ["thinking", "text"]),
        ("claude-haiku-5-5", ["thinking", "text"]),
        ("claude-opus-5", ["thinking", "text"]),
        ("claude-opus-4-8", ["text"]),
    ],
)
def test_models_from_5_on_think_by_default(claude, model_id, expected_types):
    assert [block.type for block in claude.create(model=model_id).content] == expected_types


@pytest.mark.parametrize(
    ("model_id", "expected"), [(OLDER_MODEL, 496), ("claude-sonnet-5", 354), ("claude-opus-5", 290)]
)
def test_the_hidden_tool_prompt_is_counted_once(count_input, model_id, expected):
    tools = [WEATHER | {"name": name} for name in ("a", "b")]
    counts = [count_input(model=model_id, tools=tools[:tool_count]) for tool_count in range(3)]
    definition_tokens = counts[2] - counts[1]
    assert counts[1] - counts[0] - definition_tokens == pytest.approx(expected, abs=1)


def test_the_hidden_tool_prompt_is_cached_with_the_tools(claude):
    tools = [with_cache_control(WEATHER | {"description": filler(200)})]
    _, written_tokens = claude.get_cache_usage(tools=tools)
    assert written_tokens > 200 + 354
    assert claude.get_cache_usage(tools=tools, system="Changed") == (written_tokens, 0)


@pytest.mark.parametrize(
    ("params", "minimum"),
    [
        ({"tool_choice": {"type": "any"}}, 92),
        ({"thinking": {"type": "enabled", "budget_tokens": 1024}}, 29),
        ({"output_config": {"format": {"type": "json_schema", "schema": {"type": "null"}}}}, 135),
        ({"tools": [WEATHER, {"type": "web_search_20250305", "name": "web_search"}]}, 1650),
    ],
)
def test_an_option_adds_its_hidden_instructions(count_input, params, minimum):
    base = {"model": OLDER_MODEL, "tools": [WEATHER]}
    assert minimum <= count_input(**base | params) - count_input(**base) < minimum + 40


def test_an_image_costs_the_same_with_either_tokenizer(count_input):
    for model in (MODEL, OLDER_MODEL):
        with_image = count_input(user_message("Hi", image_block(750, 200)), model=model)
        assert with_image - count_input(model=model) == 200


def test_a_fetched_pdf_is_counted_by_its_pages(count_input):
    document = build_pdf_block(build_pdf(3) + b"\n%" + b"padding " * 100_000)
    fetched = {
        "type": "web_fetch_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": {"type": "web_fetch_result", "url": "https://a.example", "content": document},
    }
    assert (
        6000
        < count_input(user_message("Hi"), assistant_message(fetched), user_message("Hi"))
        < 6100
    )
