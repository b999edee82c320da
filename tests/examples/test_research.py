"""Runs the Research example from its files. Use -s to print the cache hit ratios."""

import json

from app.simulator.client import Reply, tool_use
from tests.examples.demo import get_hit_percentages, start_example

CLAIM = "The Tourer 21 goes 135 km."
REPORT = {
    "answer": "The Tourer 21 has the longest range.",
    "findings": [{"claim": CLAIM, "source": "/bikes/21", "confirmed": True}],
    "open_questions": [],
}


def test_40_steps_with_screenshots_produce_validated_json(tenant_env, api, model, tmp_path):
    uses = [
        tool_use("browser_search", {"query": "e-bike range"}),
        *(tool_use("browser_open_page", {"path": f"/bikes/{n}"}) for n in range(1, 38)),
        tool_use("check_findings", {"task": f'{CLAIM} /bikes/21 says "Range: 135 km."'}),
    ]
    model.script("supported: the figures agree.", model="claude-haiku-5-5")
    model.script(*(Reply(content=[use]) for use in uses), json.dumps(REPORT))

    with start_example(tenant_env, tmp_path, "research/browser.py", 8203):
        run = api.wait_for(api.start_run("research", "Which e-bike goes furthest?"), timeout=90)

    assert (run.status, run.output_json) == ("completed", REPORT)
    results = [event.data for event in api.open_events(run).read().filter_by_name("tool.completed")]
    assert not any(result.is_error for result in results)
    assert results[21].output.startswith("Tourer 21. Range: 135 km.")
    assert results[-1].output == "supported: the figures agree."
    messages = api.get(f"/v1/sessions/{run.session_id}/messages").data
    assert json.dumps(messages).count('"digest"') == 37
    assert model.bill("claude-haiku-5-5").calls == 1
    assert run.cost_usd == float(model.bill().cost_usd)
    hit_percentages = get_hit_percentages(api, run)
    print(hit_percentages, run.usage, run.cost_usd)
    assert (
        len(hit_percentages) == 40
        and min(hit_percentages[9:]) >= 85
        and min(hit_percentages[24:]) >= 95
    )
    # Each step reads the previous step's entire prompt from the cache, with one exception: the
    # first image in a conversation invalidates the provider's cached messages.
    calls = model.calls("claude-sonnet-5-5")
    cached_tokens = [call.cache_read_tokens + call.cache_write_tokens for call in calls]
    missed_steps = [n for n in range(1, 40) if calls[n].cache_read_tokens != cached_tokens[n - 1]]
    assert missed_steps == [2]
