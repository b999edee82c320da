"""The checks that `warmloop doctor` runs, and their remedies."""

import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from app.cli.client import ApiClient, Json
from app.cli.errors import ApiResponseError, ServiceUnreachableError
from app.cli.options import omit_none
from app.cli.output import format_dollars, format_timestamp
from app.core.formatting import format_count

_WORKER_STARTUP_TIMEOUT_SECONDS = 6
_SUSPENSION_MESSAGES = {
    "unauthorized": ("the provider rejects its key", "Save it with a working key: PUT {path}."),
    "spend_limit": ("it has reached a spend limit", "Raise the limit, then POST {path}/resume."),
    "account_error": ("the provider rejects it", "GET {path} has the provider's message."),
}


class CheckResult(NamedTuple):
    check: str
    status: Literal["ok", "warning", "failed", "skipped"]
    detail: str
    advice: str | None = None
    cost_usd: float = 0


def run_checks(
    service: ApiClient, cache_check_accounts: Sequence[str], model: str | None
) -> Iterator[CheckResult]:
    """Yield each check's result. Raise if the service is unreachable or rejects the key."""
    with service.open("GET", "/healthz") as response:
        version = response.headers["warmloop-version"]
    yield CheckResult("api", "ok", f"Warmloop {version} responds at {service.url}")
    try:
        service.get("/readyz")
    except ServiceUnreachableError as error:
        setting = "WARMLOOP_REDIS_URL" if "Redis" in error.message else "WARMLOOP_DATABASE_URL"
        advice = f"Start it, or correct the API's {setting}."
        yield CheckResult("stores", "failed", error.message, advice)
        return
    yield CheckResult("stores", "ok", "Postgres and Redis are reachable")
    workers = _wait_for_workers(service)
    yield from _check_workers(workers, version)
    accounts = list(service.paginate("/v1/admin/accounts"))
    yield from _check_accounts(accounts)
    for account in cache_check_accounts:
        if workers:
            yield _check_cache(service, account, model)
        else:
            yield CheckResult("cache", "skipped", f"A worker is required to check {account}")
    if accounts and not cache_check_accounts:
        advice = f"To run it: warmloop doctor --account {accounts[0]['id']}"
        yield CheckResult("cache", "skipped", "The check makes two calls, which cost money", advice)


def _wait_for_workers(service: ApiClient) -> list[Json]:
    """List the workers, waiting for new ones to report `consuming` in a heartbeat."""
    deadline = time.monotonic() + _WORKER_STARTUP_TIMEOUT_SECONDS
    while True:
        workers = list(service.get("/v1/admin/workers")["data"])
        if all(worker["consuming"] for worker in workers) or time.monotonic() > deadline:
            return workers
        time.sleep(0.25)


def _check_workers(workers: list[Json], version: str) -> Iterator[CheckResult]:
    if not workers:
        advice = "Start `warmloop worker`, with the same settings as the API."
        yield CheckResult("workers", "failed", "No worker is running, so no run can start", advice)
        return
    slots = sum(worker["slots"] for worker in workers)
    used_slots = sum(worker["slots_in_use"] for worker in workers)
    load = f"{len(workers)} running, with {used_slots:,} of {format_count(slots, 'slot')} in use"
    if used_slots < slots:
        yield CheckResult("workers", "ok", load)
    else:
        yield CheckResult(
            "workers", "warning", load, "Add a worker, or raise WARMLOOP_WORKER_SLOTS."
        )
    for worker in workers:
        name = f"{worker['id']} on {worker['host']}"
        if not worker["consuming"]:
            advice = "Check that it has the API's WARMLOOP_REDIS_URL, and restart it."
            yield CheckResult("workers", "failed", f"{name} is not consuming the queue", advice)
        if worker["version"] != version:
            advice = f"Finish the upgrade, so that all run {version} as the API does."
            yield CheckResult("workers", "warning", f"{name} runs {worker['version']}", advice)


def _check_accounts(accounts: list[Json]) -> Iterator[CheckResult]:
    if not accounts:
        advice = "Set ANTHROPIC_API_KEY and restart, or PUT /v1/admin/accounts/ID."
        yield CheckResult("accounts", "failed", "No account exists, so every run fails", advice)
    usable_ids = [
        account["id"]
        for account in accounts
        if account["credential_readable"] and not account["set_aside"]
    ]
    if usable_ids:
        overflow_suffix = f" and {len(usable_ids) - 5:,} more" if len(usable_ids) > 5 else ""
        yield CheckResult("accounts", "ok", f"In use: {', '.join(usable_ids[:5])}{overflow_suffix}")
    for account in accounts:
        path = f"/v1/admin/accounts/{account['id']}"
        if not account["credential_readable"]:
            detail = f"{account['id']} was saved under another WARMLOOP_SECRET_KEY"
            advice = f"Set that one as WARMLOOP_PREVIOUS_SECRET_KEY, or PUT {path} with its key."
            yield CheckResult("accounts", "failed", detail, advice)
        elif account["set_aside"]:
            reason, advice = _SUSPENSION_MESSAGES[account["set_aside"]]
            if (account["id"], account["set_aside"]) == ("default", "unauthorized"):
                advice += " If ANTHROPIC_API_KEY is set, change it too: each start saves it there."
            until = format_timestamp(account["set_aside_until"])
            until_suffix = f" until {until} UTC" if until else ""
            detail = f"{account['id']} is suspended{until_suffix}: {reason}"
            yield CheckResult("accounts", "failed", detail, advice.format(path=path))


def _check_cache(service: ApiClient, account: str, model: str | None) -> CheckResult:
    path = f"/v1/admin/accounts/{account}/check"
    try:
        result = service.send("POST", path, omit_none(model=model))
    except (ApiResponseError, ServiceUnreachableError) as error:
        return CheckResult("cache", "failed", f"{account} could not be checked", error.message)
    cost = sum(call["cost_usd"] for call in result["calls"])
    route, cost_text = f"{account}/{result['model']}", f"The check cost {format_dollars(cost)}"
    if not result["ok"]:
        return CheckResult(
            "cache", "failed", f"{route} did not pass. {cost_text}", result["problem"], cost
        )
    first, second = result["calls"]
    tokens = (
        f"wrote {first['cache_write_tokens']:,} tokens and read {second['cache_read_tokens']:,}"
    )
    return CheckResult("cache", "ok", f"{route} {tokens}. {cost_text}", cost_usd=cost)
