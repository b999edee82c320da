from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulator.client import Fault, Reply, Settings, filler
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

PROMPT = filler(1000)
SYSTEM = [with_cache_control(PROMPT)]
AUTO = {"type": "ephemeral"}


def test_the_first_call_writes_and_the_second_reads(claude):
    assert claude.get_cache_usage(user_message("One"), system=SYSTEM) == (0, 1000)
    assert claude.get_cache_usage(user_message("Two"), system=SYSTEM) == (1000, 0)


def test_nothing_is_cached_without_a_breakpoint_or_below_the_minimum(claude):
    assert claude.get_cache_usage(system=PROMPT) == (0, 0)
    assert claude.get_cache_usage(system=[with_cache_control(filler(511))]) == (0, 0)
    assert claude.get_cache_usage(system=[with_cache_control(filler(512))]) == (0, 512)


@pytest.mark.parametrize(("ttl", "ttl_seconds"), [("5m", 300), ("1h", 3600)])
def test_read_renews_the_ttl_and_idle_entry_expires(claude, sim, ttl, ttl_seconds):
    system = [with_cache_control(PROMPT, ttl)]
    claude.create(system=system)
    for _ in range(2):
        sim.advance(ttl_seconds - 20)
        assert claude.get_cache_usage(system=system) == (1000, 0)
    sim.advance(ttl_seconds)
    assert claude.get_cache_usage(system=system) == (0, 1000)


def test_reading_a_longer_prefix_renews_earlier_breakpoints(claude, sim):
    for _ in range(3):
        claude.create(user_message(with_cache_control("Mine")), system=SYSTEM)
        sim.advance(200)
    assert claude.get_cache_usage(user_message("Another user"), system=SYSTEM) == (1000, 0)


def test_ttl_starts_at_the_start_of_the_request(claude, sim):
    sim.script(Reply(fault=Fault(kind="hang")))
    with claude.stream(system=SYSTEM) as stream:
        sim.advance(301)
        sim.release()
        stream.until_done()
    assert claude.get_cache_usage(system=SYSTEM) == (0, 1000)


def test_an_entry_is_readable_only_once_its_reply_begins(claude, sim):
    sim.script(Reply(delay=1.5))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(claude.get_cache_usage, system=SYSTEM)
        sim.wait_for_calls(1, ended=False)
        assert claude.get_cache_usage(system=SYSTEM) == (0, 1000)
        assert slow.result() == (0, 1000)


def test_writes_are_split_by_ttl(claude):
    usage = claude.create(
        system=[with_cache_control(PROMPT, "1h"), with_cache_control(filler(300, 1))]
    ).usage
    assert usage.cache_creation.to_dict() == {
        "ephemeral_1h_input_tokens": 1000,
        "ephemeral_5m_input_tokens": 300,
    }


@pytest.mark.parametrize(("added_block_count", "read"), [(19, 1000), (20, 0)])
def test_breakpoint_looks_back_twenty_positions(claude, added_block_count, read):
    claude.create(system=SYSTEM)
    assert (
        claude.get_cache_usage(
            user_message(*["More"] * added_block_count), system=PROMPT, cache_control=AUTO
        )[0]
        == read
    )


def test_adjacent_tool_blocks_are_one_position(claude):
    ids = [f"toolu_{n}" for n in range(30)]
    _, written = claude.get_cache_usage(user_message(PROMPT), cache_control=AUTO)
    history = (
        user_message(PROMPT),
        assistant_message(*map(tool_use_block, ids)),
        user_message(*map(tool_result_block, ids)),
    )
    assert claude.get_cache_usage(*history, cache_control=AUTO)[0] == written


def test_input_key_order_affects_the_cache_but_content_shorthand_does_not(claude):
    def send_history(question, tool_call, tool_result):
        return claude.get_cache_usage(
            question, assistant_message(tool_call), user_message(tool_result), cache_control=AUTO
        )

    _, written = send_history(
        user_message(PROMPT), tool_use_block("a", x=1, y=2), tool_result_block("a")
    )
    as_string = {"role": "user", "content": PROMPT}
    assert send_history(
        as_string, tool_use_block("a", x=1, y=2), tool_result_block("a", [text_block("Sunny")])
    ) == (written, 0)
    assert send_history(
        user_message(PROMPT), tool_use_block("a", y=2, x=1), tool_result_block("a")
    ) == (0, written)


@pytest.mark.parametrize(
    ("change", "last_cached_tier"),
    [
        ({"output_config": {"effort": "high"}}, "messages"),
        ({"output_config": {"effort": "low"}}, "system"),
        ({"tool_choice": {"type": "none"}}, "system"),
        ({"thinking": {"type": "adaptive"}}, "messages"),
        ({"thinking": {"type": "between_tools"}}, "system"),
        ({"messages": [user_message(with_cache_control("Hi"), image_block(10, 10))]}, "system"),
        ({"system": [with_cache_control("Another prompt")]}, "tools"),
        ({"tools": [with_cache_control(WEATHER | {"description": filler(600, 1)})]}, "nothing"),
        ({"model": "claude-opus-5-5"}, "nothing"),
    ],
)
def test_change_invalidates_its_tier_and_later_tiers(claude, change, last_cached_tier):
    base = {"tools": [with_cache_control(WEATHER | {"description": filler(600)})]}
    tools = sum(claude.get_cache_usage(**base))
    base["system"] = SYSTEM
    system = sum(claude.get_cache_usage(**base))
    base["messages"] = [user_message(with_cache_control("Hi"))]
    sizes = {
        "nothing": 0,
        "tools": tools,
        "system": system,
        "messages": sum(claude.get_cache_usage(**base)),
    }
    assert claude.get_cache_usage(**base | change)[0] == sizes[last_cached_tier]


def test_keys_share_entries_only_within_a_workspace(claude, sim, server, connect):
    sim.configure(Settings(organization=sim.key, workspace="main"))
    claude.create(system=SYSTEM)
    for workspace, read in [("main", 1000), ("other", 0)]:
        peer = server.for_key()
        peer.configure(Settings(organization=sim.key, workspace=workspace))
        assert connect(peer).get_cache_usage(system=SYSTEM)[0] == read


def test_prewarm_writes_the_cache_without_consuming_the_script(claude, sim):
    sim.script("For the real call")
    warm = claude.create(system=SYSTEM, max_tokens=0)
    assert (warm.content, warm.stop_reason, warm.usage.output_tokens) == ([], "max_tokens", 0)
    real = claude.create(system=SYSTEM)
    assert (real.content[0].text, real.usage.cache_read_input_tokens) == ("For the real call", 1000)


def test_diagnostics_report_the_miss_reason(claude):
    first = claude.create(
        user_message("Hi"), system=SYSTEM, diagnostics={"previous_message_id": None}
    )

    def get_miss_reason(*messages, previous=first.id, **params):
        params = {"system": SYSTEM, "diagnostics": {"previous_message_id": previous}} | params
        report = claude.create(*messages, **params).diagnostics
        return report.cache_miss_reason.type if report else None

    assert (
        get_miss_reason(user_message("Hi"), assistant_message("Hello"), user_message("More"))
        is None
    )
    assert get_miss_reason(user_message("Edited")) == "messages_changed"
    assert get_miss_reason(system="Other") == "system_changed"
    assert get_miss_reason(tools=[WEATHER]) == "tools_changed"
    assert get_miss_reason(model="claude-opus-5-5") == "model_changed"
    assert get_miss_reason(previous="msg_unknown") == "previous_message_not_found"
