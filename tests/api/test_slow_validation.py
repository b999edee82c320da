"""Slow schemas and approval rules have a CPU time limit and run off the event loop."""

import asyncio

import pytest

from app.core.errors import UnprocessableContent
from app.core.isolation.calls import LimitExceeded, call_isolated
from app.simulator.client import Reply, tool_use
from app.tools.approval_rules import ApprovalRule
from app.tools.json_schema import save_checks, validation
from app.tools.json_schema.validation import needs_approval, validate_value


def build_schema(**item):
    return {"type": "object", "properties": {"items": {"type": "array", "items": item}}}


BACKREFERENCE = build_schema(pattern=r"^(?:(a|a)*\1(?=b)|a+)$")
SLOW_CHECKS = {
    "backreference": (BACKREFERENCE, ["a" * 17] * 1000),
    "lookahead": (build_schema(pattern=r"(?=a*b)\w"), ["a" * 500_000]),
    "wide union": (build_schema(anyOf=[{"maximum": n} for n in range(9999)]), [9998] * 150_000),
}


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(validation, "CHECK_CPU_SECONDS", 0.2)
    monkeypatch.setattr(save_checks, "SAVE_CPU_SECONDS", 0.2)


@pytest.mark.parametrize("name", SLOW_CHECKS)
def test_a_slow_check_times_out_and_the_next_one_works(name):
    schema, items = SLOW_CHECKS[name]

    _, errors = asyncio.run(validate_value("noisy", schema, {"items": items}))

    assert errors == "input: checking it against this schema takes over 0.2 seconds of CPU time"
    assert asyncio.run(validate_value("noisy", BACKREFERENCE, {})) == ({}, "")


def test_slow_checks_delay_no_other_tenant_even_if_one_is_cancelled():
    schema, items = SLOW_CHECKS["backreference"]

    async def run():
        checks = (validate_value("noisy", schema, {"items": items}) for _ in range(50))
        slow = list(map(asyncio.create_task, checks))
        await asyncio.sleep(0)
        slow[0].cancel()
        result = await validate_value("quiet", schema, {})
        was_delayed = slow[-1].done()
        for task in slow:
            task.cancel()
        await validate_value("noisy", schema, {})
        return result, was_delayed

    assert asyncio.run(run()) == (({}, ""), False)


def test_slow_rule_requires_approval():
    rule = ApprovalRule(when="!input.ids.all(id, id in input.ids)")

    assert not asyncio.run(needs_approval("noisy", rule, "refund", {"ids": [1, 2]}))
    assert asyncio.run(needs_approval("noisy", rule, "refund", {"ids": list(range(50_000))}))


def test_a_schema_that_is_slow_to_check_is_rejected():
    body = {"output_schema": build_schema(pattern=r"\d" * 2_000_000)}

    with pytest.raises(UnprocessableContent, match=r"takes over 0\.2 seconds"):
        asyncio.run(save_checks.run_checks("noisy", "", save_checks.normalize_agent, body))


def test_call_over_the_memory_limit_does_not_affect_later_calls():
    with pytest.raises(LimitExceeded, match="too much memory"):
        asyncio.run(call_isolated("noisy", 5, bytearray, 2**30))
    assert asyncio.run(call_isolated("noisy", 5, len, "abc")) == 3


@pytest.mark.slow
def test_input_validation_timeout_is_reported_to_the_model(tenant_env, api, model, tools):
    server = tools.add()
    agent = tenant_env.put_agent(tools=[server.tool(input_schema=BACKREFERENCE)])
    slow_use = tool_use("lookup", {"items": ["a" * 17] * 1000})
    model.script(Reply(content=[slow_use]), Reply(content="OK"))

    run = api.run(agent)

    assert (run.output, server.calls) == ("OK", [])
    assert "takes over 2 seconds" in str(api.get(f"/v1/runs/{run.id}/messages"))
