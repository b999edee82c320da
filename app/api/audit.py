"""Audit logging. An entry is written before its change, so a crash leaves no change unlogged."""

from collections.abc import Awaitable, Callable

import orjson
from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse

from app.auth.caller import Caller
from app.core.db import Database
from app.core.errors import ApiError
from app.core.ids import generate_id
from app.core.sanitize import dumps

# An allowlist, so that no key, secret or prompt can be logged.
_RESULT_FIELDS = frozenset(
    {"id", "version", "changed", "archived", "scopes", "expires_at", "sessions", "weight"}
    | {"monthly_budget_usd", "user_monthly_budget_usd", "max_unfinished_runs", "cors_origins"}
    | {"kind", "base_url", "models", "limits", "reserved", "issuer", "audience", "events", "model"}
    | {"user_prefix", "require_email_verified", "verify_browser"}
    | {"audience_claim", "jwks_uri", "failures", "simulated"}
)

_INSERT_ENTRY = """
INSERT INTO audit_entries (id, tenant_id, key_id, method, path)
VALUES (%(id)s, %(tenant)s, %(key)s, %(method)s, %(path)s) ON CONFLICT DO NOTHING
"""
_COMPLETE_ENTRY = (
    "UPDATE audit_entries SET status = %(status)s, result = %(result)s WHERE id = %(id)s"
)
_DELETE_ENTRY = "DELETE FROM audit_entries WHERE id = %(id)s"


async def skip_audit(request: Request) -> None:
    """A dependency that excludes a request from the audit log."""
    request.state.skip_audit = True


async def run_with_audit(
    db: Database,
    caller: Caller,
    request: Request,
    handler: Callable[[Request], Awaitable[Response]],
) -> Response:
    entry = {"id": generate_id("aud")}
    actor = {"tenant": caller.tenant_id, "key": caller.key_id}
    path = request.scope["path"]
    if query_string := request.scope["query_string"].decode("latin-1"):
        path = f"{path}?{query_string}"
    await db.fetch(_INSERT_ENTRY, entry | actor | {"method": request.method, "path": path})
    try:
        response = await handler(request)
    except ApiError, HTTPException, RequestValidationError:
        await db.fetch(_DELETE_ENTRY, entry)
        raise
    if hasattr(request.state, "skip_audit"):
        await db.fetch(_DELETE_ENTRY, entry)
        return response
    is_streamed = isinstance(response, StreamingResponse)
    body = {} if is_streamed else orjson.loads(response.body or b"{}")
    result = dumps({name: value for name, value in body.items() if name in _RESULT_FIELDS})
    await db.fetch(_COMPLETE_ENTRY, entry | {"status": response.status_code, "result": result})
    return response
