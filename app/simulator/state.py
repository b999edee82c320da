"""The in-memory state of a running simulator."""

import re
from dataclasses import dataclass, field

from aiohttp import web
from cachetools import LRUCache

from app.simulator.accounts import Account, Accounts
from app.simulator.cache import Cache
from app.simulator.diagnostics import Diagnostics
from app.simulator.ledger import Ledger
from app.simulator.script_queue import ScriptQueue
from app.simulator.wire import ApiError


@dataclass
class State:
    accounts: Accounts
    cache: Cache = field(default_factory=Cache)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    ledger: Ledger = field(default_factory=Ledger)
    script_queue: ScriptQueue = field(default_factory=ScriptQueue)
    # Turns that ended in `pause_turn` and may be resent as a prefill, by workspace and prefix.
    paused_turns: LRUCache[tuple[str, str], bool] = field(default_factory=lambda: LRUCache(10_000))

    def get_account(self, http: web.Request) -> Account:
        authorization = http.headers.get("authorization", "")
        credential_match = re.match(r"AWS4-HMAC-SHA256 Credential=([^/]*)", authorization)
        bearer = (
            credential_match[1]
            if credential_match
            else authorization.removeprefix("Bearer").strip()
        )
        key = http.headers.get("x-api-key") or bearer
        if not key or not key.isascii():
            raise ApiError(401, "An API key is required. The simulator accepts any ASCII key.")
        return self.accounts.get(key)


def check_not_revoked(account: Account) -> None:
    if account.settings.revoked:
        raise ApiError(401, "API key is invalid.")


STATE = web.AppKey("state", State)
