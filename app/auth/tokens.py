"""Short-lived tokens for browsers. Each is a sealed `Caller`, so none is stored."""

from datetime import datetime
from typing import get_args

from app.auth.caller import Caller, Scope
from app.auth.schemas import Token, TokenCreate
from app.core import clock
from app.core.cipher import Cipher
from app.core.errors import Unauthorized

PREFIX = "wlt_"

_RUN_TOKEN_TTL_SECONDS = 3600


def create_user_token(cipher: Cipher, creator: Caller, body: TokenCreate) -> Token:
    expires_at = clock.get_time_after(body.ttl_seconds)
    caller = Caller(
        tenant_id=creator.tenant,
        key_id=creator.key_id,
        issuer_id=None,
        expires_at=expires_at,
        run_id=None,
        user_id=body.user,
        agents=frozenset(body.agents),
        scopes=frozenset(body.scopes),
        sees_details=body.show_details,
    )
    return _build_token(cipher, caller, expires_at)


def create_impersonation_token(cipher: Cipher, tenant_id: str, ttl_seconds: int) -> Token:
    """Create an impersonation token. It lacks `tokens:write`, so no derived token outlives it."""
    scopes = frozenset(get_args(Scope)) - {"tokens:write"}
    caller = Caller.for_tenant(tenant_id, scopes=scopes)
    return _build_token(cipher, caller, clock.get_time_after(ttl_seconds))


def create_run_token(cipher: Cipher, creator: Caller, run_id: str, *, show_details: bool) -> Token:
    """Create a read-only token for `run_id`, limited to the expiry and details of `creator`."""
    restrictions = {
        "tenant_id": creator.tenant,
        "scopes": frozenset({"runs:read"}),
        "agents": None,
        "run_id": run_id,
        "sees_details": show_details and creator.sees_details,
    }
    expires_at = clock.get_time_after(_RUN_TOKEN_TTL_SECONDS)
    if creator.expires_at:
        expires_at = min(creator.expires_at, expires_at)
    return _build_token(cipher, creator.model_copy(update=restrictions), expires_at)


def parse_token(cipher: Cipher, token: str) -> Caller:
    caller = cipher.unseal(Caller, token.removeprefix(PREFIX))
    if caller and not caller.is_operator:
        return caller
    message = "This token was not issued by this deployment. Request a new token."
    raise Unauthorized("invalid_token", message)


def _build_token(cipher: Cipher, caller: Caller, expires_at: datetime) -> Token:
    sealed = cipher.seal(caller.model_copy(update={"expires_at": expires_at}))
    return Token(token=PREFIX + sealed, expires_at=expires_at)
