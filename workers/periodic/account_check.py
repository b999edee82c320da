"""Checks that prompt caching works on an account, with one cache write and one read."""

import secrets
import time

from pydantic_core import to_json

from app.agents.schemas import AgentSpec
from app.agents.service import PinnedAgent
from app.billing.tokens import Usage
from app.caching.request_builder import MessagesRequest
from app.core.errors import RunFailed
from app.core.ids import OPERATOR, generate_secret
from app.core.sanitize import build_text_block
from app.providers.accounts.cache_check import CHECK_TIMEOUT_SECONDS, Check, CheckedCall
from app.providers.cache_control import CacheBreakpoints
from app.providers.errors import ProviderError
from app.sessions.transcript import Message
from workers.periodic.standalone_call import StandaloneCall
from workers.resources import WorkerResources

# Longer than every model's minimum cacheable prompt, which is at most 4,096 tokens.
_PROMPT = "".join(f"Line {number} is only here to fill the cache.\n" for number in range(600))
_QUESTION = Message.from_content(0, "note", to_json([build_text_block("Say OK.")]))
_MAX_TOKENS = 16


async def check_account(
    resources: WorkerResources, account_id: str, model: str, result_key: str
) -> None:
    check = Check(ok=False, model=model, calls=[], limits={}, problem=None)
    try:
        check.problem = await _write_and_read_cache(resources, account_id, check)
    except RunFailed as error:
        check.problem = error.message
    except ProviderError as error:
        check.problem = f"The call failed ({error.kind}). {error.message}"
    check.ok = check.problem is None
    await resources.backend.redis.set(result_key, check.model_dump_json(), ex=CHECK_TIMEOUT_SECONDS)


def build_check_request(model: str, prompt: str, max_tokens: int) -> MessagesRequest:
    spec = AgentSpec(prompt="check", models=[model])
    # A new canary and pk make a prefix that neither the provider nor the scheduler has seen.
    agent = PinnedAgent(
        pk=-secrets.randbits(62),
        owner=OPERATOR,
        id="(check)",
        version=0,
        spec=spec,
        prompt=prompt,
        owns_prompt=True,
        canary=generate_secret(),
    )
    return MessagesRequest(agent, "", [_QUESTION], max_tokens, CacheBreakpoints("5m"))


async def _write_and_read_cache(
    resources: WorkerResources, account_id: str, check: Check
) -> str | None:
    request = build_check_request(check.model, _PROMPT, _MAX_TOKENS)
    for _ in range(2):  # The first call writes the cache, and the second reads it.
        standalone_call = StandaloneCall("check", request, (account_id, check.model))
        if (call := await standalone_call.send(resources, CHECK_TIMEOUT_SECONDS / 3)) is None:
            return "The check timed out waiting for the account's rate limits. Try again later."
        check.limits = {bucket: status.limit for bucket, status in call.rate_limits.items()}
        usage = Usage.from_tokens(call.record.tokens)
        elapsed_ms = round((time.time() - call.sent_at) * 1000)
        check.calls.append(CheckedCall(**dict(usage), cost_usd=call.record.cost_usd, ms=elapsed_ms))
    if check.calls[1].cached_share > 0.5:
        return None
    if check.calls[0].cache_write_tokens:
        return (
            "The second call did not read what the first wrote. Look for a gateway that edits "
            "requests or spreads them over several workspaces."
        )
    return "Nothing was cached. Look for a gateway that drops `cache_control` or the usage fields."
