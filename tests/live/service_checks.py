"""Assumptions about Warmloop on this account, tested on a real stack. Each docstring states one."""

import secrets
from decimal import Decimal
from functools import cache
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from tests.harness import generate_unique_id
from tests.live.budget import count_tokens_by_kind
from tests.live.prompts import PUZZLE, create_cacheable_text
from tests.live.provider import CLAUDE_API_URL
from tests.live.results import Incomplete, NotTested, Violated, expect
from tests.live.thinking_checks import get_thinking

_RUN_TIMEOUT_SECONDS = 300
_ACCOUNT_CHECK_TOKENS = 2 * 600 * 20  # Two requests of 600 lines, each line of nine short words.
_TRANSIENT_ERRORS = ("provider_overloaded", "provider_spend_limit", "deadline_exceeded")


class Part(BaseModel):
    name: str = Field(min_length=1, max_length=80)
    quantity: int = Field(ge=1, le=99)


class Ticket(BaseModel):
    """A repair ticket."""

    priority: Literal["low", "high"]
    parts: list[Part] = Field(min_length=1, max_length=5)
    note: str | None = None


class Service:
    """A tenant on a stack, whose account reaches the provider through the proxy."""

    def __init__(self, stack, provider, proxy):
        self.stack = stack
        self.provider = provider
        self.proxy = proxy
        self.api = stack.create_client(stack.admin.create_key(stack.admin.put_tenant()).key)
        self._account_id = self.put_account(base_url=proxy.url, api_key=proxy.api_key)

    def put_account(self, *, aws_keys=None, **fields):
        if aws := self.provider.account.aws:
            public = aws.model_dump(include={"region", "inference_profile", "model_ids"})
            fields |= {"kind": "bedrock", "aws": public | (aws_keys or {})}
        diagnostics = self.provider.url == CLAUDE_API_URL
        return self.stack.admin.put_account(reserved=True, diagnostics=diagnostics, **fields)

    def put_agent(self, system, **fields):
        # A fixed cache TTL disables refreshes, so that no call is made between the checks.
        fields |= {"cache_lifetime": "5m", "max_tokens": 3000, "max_steps": 4}
        admin, name = self.stack.admin, generate_unique_id("live")
        admin.put_prompt(name, text=system)
        models, accounts = [self.provider.model], [self._account_id]
        return admin.put_agent(name, prompt=name, models=models, accounts=accounts, **fields)

    def complete_run(self, agent, text, **fields):
        self.proxy.failure = None
        run = self.api.start_run(agent, text, timeout_seconds=_RUN_TIMEOUT_SECONDS, **fields)
        run = self.api.wait_for(run, timeout=_RUN_TIMEOUT_SECONDS + 30)
        if run.status == "completed":
            return run
        if self.proxy.failure:
            raise self.proxy.failure
        error_type = Incomplete if run.error.code in _TRANSIENT_ERRORS else Violated
        raise error_type(f"the run failed with {run.error.code}: {run.error.message}")


@cache
def run_tool_loop(service):
    """Return a run that needs a tool's result, and that result."""
    code = f"BIKE-{secrets.randbelow(10**6)}"
    tool = service.stack.tools.add("get_tracking_code", code).tool(
        description="Returns the tracking code of the user's order."
    )
    system = f"You help a shop's customers. {create_cacheable_text(service.provider)}"
    agent = service.put_agent(system, tools=[tool], thinking=get_thinking(service.provider.model))
    question = f"{PUZZLE.format(3000)} Then get my tracking code, and tell me that too."
    return service.complete_run(agent, question), code


def check_tool_loop(context):
    """An agent with thinking calls an HTTP tool, and answers with its result."""
    run, code = run_tool_loop(context.service)
    expect(code in run.output, f"the answer was {run.output!r}, without {code}")


def check_session_cache(context):
    """A session's next turn is accepted, and reads what the previous one left in the cache."""
    service = context.service
    first, _ = run_tool_loop(service)
    previous = service.api.calls(run_id=first.id)[0]

    second = service.complete_run(first.agent, "Say OK.", session_id=first.session_id)

    calls = service.api.calls(run_id=second.id)
    outcomes = [call.outcome for call in calls]
    expect("invalid" not in outcomes, f"the outcomes of its calls were {outcomes[::-1]}")
    # A model that drops earlier thinking at a new turn keeps only what came before it.
    first_call = service.api.calls(run_id=first.id)[-1]
    reusable_call = (
        previous if get_thinking(service.provider.model)["type"] == "adaptive" else first_call
    )
    cached = reusable_call.cache_read_tokens + reusable_call.cache_write_tokens
    read = second.usage.cache_read_tokens
    expect(read >= cached > 0, f"it read {read} tokens, of {cached} that were cached")


def check_structured_output(context):
    """A Pydantic model's schema, with bounds and nested and optional fields, gives valid output."""
    service = context.service
    agent = service.put_agent("Write repair tickets.", output_schema=Ticket.model_json_schema())

    run = service.complete_run(agent, "My brakes have failed. I need two new pads.")

    try:
        Ticket.model_validate(run.output_json)
    except ValidationError:
        raise Violated(f"output_json was {run.output_json}") from None


def check_ledger(context):
    """Each cost record has the tokens that the provider reported, at the price table's rates."""
    service, provider = context.service, context.provider
    records = [call for call in service.api.calls() if call.cost_usd or call.estimated]
    if not records:
        raise NotTested("the service made no billed call")
    for record in records:
        usage = provider.usage_by_request_id.get(record.request_id)
        expect(usage and record.request_id, f"no reply had the request id {record.request_id}")
        expect(not record.estimated, f"{record.request_id} is flagged as estimated")
        reported = count_tokens_by_kind(usage)
        recorded = {kind: record[f"{kind}_tokens"] for kind in reported}
        expect(recorded == reported, f"it recorded {recorded} for {usage}")
        cost = provider.budget.compute_cost(usage)
        expect(record.cost_usd == float(cost), f"it recorded ${record.cost_usd}, not ${cost}")


def check_direct_connection(context):
    """Without the proxy, a worker connects and authenticates, and the account's check passes."""
    service, provider = context.service, context.provider
    admin, account = service.stack.admin, provider.account
    reserved_usd = provider.budget.reserve(_ACCOUNT_CHECK_TOKENS, max_tokens=32)
    account_id = service.put_account(
        base_url=provider.url,
        api_key=account.api_key.get_secret_value() if account.api_key else None,
        aws_keys=account.aws.keys if account.aws else None,
    )
    path = f"/v1/admin/accounts/{account_id}"

    result = admin.call("POST", f"{path}/check", json={"model": provider.model}, timeout=90)

    admin.delete(path)
    spent_usd = Decimal(str(admin.get_usage(account=account_id).totals.cost_usd))
    provider.budget.settle(reserved_usd, spent_usd)
    expect(result.ok, result.problem)


CHECKS = [
    check_direct_connection,
    check_tool_loop,
    check_session_cache,
    check_structured_output,
    check_ledger,
]
