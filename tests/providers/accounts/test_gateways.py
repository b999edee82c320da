"""A gateway that implements the Messages API with the deviations of llama.cpp's server."""

import pytest

from app.simulator.client import Fault, Reply, Settings, filler, raw_tool_use, text, tool_use
from tests.harness import MODEL
from tests.scheduling.support import (
    assert_runs_complete,
    get_buckets,
    start_runs,
    update_account,
    wait_for_stall,
)


@pytest.fixture(autouse=True)
def disable_rate_limit_headers(model):
    model.configure(Settings(rate_limit_headers=False, record_requests=True))


def test_configured_limits_apply_without_headers(tenant_env, api, agent, model):
    assert api.run(agent).status == "completed"
    assert [bucket.limit for bucket in get_buckets(tenant_env).values()] == [None] * 3
    update_account(tenant_env, limits={"requests": 1})
    api.run(agent)

    run = api.start_run(agent)

    assert (wait_for_stall(api, run).bucket, len(model.calls())) == ("requests", 2)
    api.cancel(run)


def test_all_input_is_billed_as_uncached_without_cache_fields(tenant_env, api, model):
    model.script(Reply(quirks=["no_cache_fields"], times=None))

    assert_runs_complete(api, start_runs(api, tenant_env.put_agent(system=filler(2000)), 3))

    totals, bill = api.get_usage().totals, model.bill()
    assert (totals.cache_read_tokens, totals.cache_write_tokens) == (0, 0)
    assert (totals.input_tokens, totals.cost_usd) == (bill.input_tokens, float(bill.cost_usd))
    assert "diagnostics" not in model.calls()[0].request


def test_blocks_may_overlap_and_a_tool_use_may_start_without_input(tenant_env, api, model, tools):
    lookup = tools.add("lookup")
    agent = tenant_env.put_agent(tools=[lookup.tool(input_schema={"type": "object"})])
    uses = [tool_use("lookup", {"city": "Oslo"}), raw_tool_use("lookup", "")]
    quirks = ["overlapping_blocks", "bare_tool_use"]
    model.script(Reply(content=[text("Let ", "me ", "see"), *uses], quirks=quirks), "Cold")

    assert api.run(agent).output == "Cold"

    _, reply, results = model.calls()[1].request["messages"]
    contents = [block.get("input", block.get("text")) for block in reply["content"]]
    assert contents == ["Let me see", {"city": "Oslo"}, {}]
    assert [result.get("is_error", False) for result in results["content"]] == [False, False]


def test_unknown_response_model_is_billed_as_the_requested_model_and_flagged(api, agent, model):
    usage = {"input_tokens": 1000, "output_tokens": 100}
    model.script(Reply(model="/models/tiny-Q4_K_M.gguf", usage=usage))

    run = api.run(agent)

    (call,) = api.calls()
    assert (run.status, run.cost_usd) == ("completed", 0.003)
    assert (call.model, call.cost_usd, call.estimated) == (MODEL, 0.003, True)


def test_gateway_context_size_error_maps_to_context_too_long(api, agent, model):
    model.script(Fault(status=400, type="exceed_context_size_error"))

    assert api.run(agent).error.code == "context_too_long"
