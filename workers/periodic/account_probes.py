"""Probes suspended accounts, at the operator's cost, and reactivates those that recover."""

import logging

from app.core.errors import RunFailed
from app.providers.accounts.cache_check import choose_cheap_model
from app.providers.accounts.models import NOT_SUSPENDED, Account
from app.providers.accounts.service import load_accounts, update_if_key_unchanged
from app.providers.accounts.suspension import claim_probe
from app.providers.errors import SUSPENDS_ACCOUNT, ProviderError
from workers.periodic.account_check import build_check_request
from workers.periodic.standalone_call import StandaloneCall
from workers.resources import WorkerResources

log = logging.getLogger(__name__)

_QUEUE_TIMEOUT_SECONDS = 20


async def start_due_probes(resources: WorkerResources) -> None:
    backend = resources.backend
    for account in await backend.config_cache.get(load_accounts):
        if await claim_probe(backend.db, account):
            resources.background_tasks.start(_probe_account(resources, account))


async def _probe_account(resources: WorkerResources, account: Account) -> None:
    model = account.probe_model or choose_cheap_model(account)
    request = build_check_request(model, "Answer briefly.", max_tokens=1)
    probe = StandaloneCall("check", request, (account.id, model), is_probe=True)
    try:
        if await probe.send(resources, _QUEUE_TIMEOUT_SECONDS) is None:
            return
    except RunFailed:
        return
    except ProviderError as error:
        # Any other error shows that the provider accepts the account again.
        if error.kind in (*SUSPENDS_ACCOUNT, "unavailable"):
            return
    log.info("reactivated account %s", account.id)
    await update_if_key_unchanged(resources.backend.config_cache, account, **NOT_SUSPENDED)
