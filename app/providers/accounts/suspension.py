"""A circuit breaker for each account.

Closed: it gets calls. Open: it is suspended, until a spend cap's date or else until its next probe.
Half-open: one worker sends one probe, and its outcome closes the breaker or leaves it open.
"""

import logging

from sqlmodel import col, func

from app.core import clock
from app.core.config_cache import ConfigCache
from app.core.db import Database
from app.providers.accounts.models import Account
from app.providers.accounts.service import update_if_key_unchanged
from app.providers.errors import ProviderError

log = logging.getLogger(__name__)

_FIRST_PROBE_SECONDS = 15
_MAX_PROBE_SECONDS = 600

# Advancing `probe_at` claims the probe, and sets the backoff in case the probe fails.
_CLAIM_PROBE = f"""
UPDATE accounts SET probe_count = probe_count + 1, probe_at = now() + interval '1 second'
    * least({_FIRST_PROBE_SECONDS} * 2 ^ least(probe_count + 1, 10), {_MAX_PROBE_SECONDS})
WHERE id = %(id)s AND set_aside_reason IS NOT NULL AND set_aside_until IS NULL
  AND coalesce(probe_at, now()) <= now()
RETURNING id
"""


async def suspend_account(
    catalog: ConfigCache, account: Account, model: str, error: ProviderError
) -> None:
    log.warning("Suspended account %s (%s)", account.id, error.code or error.kind)
    first_probe_at = clock.get_time_after(_FIRST_PROBE_SECONDS)
    await update_if_key_unchanged(
        catalog,
        account,
        set_aside_reason=error.kind,
        set_aside_until=error.resets_at,
        set_aside_message=error.message,
        probe_model=model,
        probe_at=None if error.resets_at else func.coalesce(col(Account.probe_at), first_probe_at),
    )


async def claim_probe(db: Database, account: Account) -> bool:
    """Claim the account's probe if it is due. Return True to exactly one worker."""
    needs_probe = account.set_aside_reason and not account.set_aside_until
    if not needs_probe or (account.probe_at and account.probe_at > clock.now()):
        return False
    return bool(await db.fetch(_CLAIM_PROBE, {"id": account.id}))
