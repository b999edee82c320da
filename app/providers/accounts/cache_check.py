"""Requests a cache check from a worker: one call writes a prefix, and a second reads it."""

import asyncio

from app.backend import Backend
from app.billing.price_table import load_prices
from app.billing.tokens import Usage
from app.core.errors import ServiceUnavailable
from app.core.ids import generate_id
from app.core.schemas import ModelId, RequestModel, ResponseModel, Usd
from app.providers.accounts.models import Account
from app.providers.accounts.service import get_account

CHECK_TIMEOUT_SECONDS = 50

_CHEAP_MODEL = "claude-haiku-5-5"
_POLL_SECONDS = 0.1


class CheckCreate(RequestModel):
    model: ModelId | None = None
    """Defaults to the account's first listed model, or else the cheapest Haiku."""


class CheckedCall(Usage):
    cost_usd: Usd
    ms: int


class Check(ResponseModel):
    ok: bool
    model: str
    calls: list[CheckedCall]
    limits: dict[str, int]
    """The per-minute limits in the response headers."""
    problem: str | None


def choose_cheap_model(account: Account) -> str:
    return (account.models or [_CHEAP_MODEL])[0]


async def request_check(backend: Backend, account_id: str, body: CheckCreate) -> Check:
    account = await backend.config_cache.get(get_account, account_id)
    model = body.model or choose_cheap_model(account)
    prices = await backend.config_cache.get(load_prices)
    prices.require(model)
    result_key = f"warmloop:{generate_id('check')}"
    # The task expires, so that a worker that starts much later makes no billed calls for it.
    backend.queue.enqueue_task(
        "check_account", account_id, model, result_key, expires=CHECK_TIMEOUT_SECONDS
    )
    for _ in range(round(CHECK_TIMEOUT_SECONDS / _POLL_SECONDS)):
        if result := await backend.redis.getdel(result_key):
            return Check.model_validate_json(result)
        await asyncio.sleep(_POLL_SECONDS)
    raise ServiceUnavailable("unavailable", "No worker finished the check in time. Is one running?")
