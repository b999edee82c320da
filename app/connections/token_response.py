"""Parses a token endpoint's response, in the standard format and in common providers' variants."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from joserfc.util import urlsafe_b64decode
from pydantic import ValidationError

from app.connections.schemas import TokenResponse
from app.outbound.client import OutboundError, OutboundResponse

ERROR_CODE = re.compile(r"[A-Za-z][\w.-]{0,59}", re.ASCII)
"""Error codes that are safe to show to a user or the model. A description can echo a credential."""

_INVALID_GRANT_CODES = frozenset(
    {"invalid_grant"}
    | {"bad_refresh_token", "bad_hub"}  # GitHub and HubSpot
    | {"invalid_refresh_token", "token_expired", "token_revoked", "account_inactive"}  # Slack
    | {"interaction_required", "login_required", "consent_required", "bad_token"}  # Microsoft
)
_REFRESH_TOKEN = re.compile(r"refresh[ _-]?token")
_INVALIDITY = re.compile(
    r"invalid|not valid|expired|revoked|unknown|not found|already (been )?used"
)
_CLIENT_ERROR = re.compile(
    r"client[ _-]?(secret|credential|authentication)|(invalid|bad)[ _]client"
)
_MAX_DESCRIPTION_LENGTH = 1000


class InvalidGrantError(OutboundError):
    """The provider will never accept this authorization code or refresh token."""


class IssuedTokens(TokenResponse):
    account_id: str | None = None
    """The account at the provider, if the response identifies it."""


def parse_token_response(response: OutboundResponse) -> IssuedTokens:
    """Raises `InvalidGrantError` if a new consent is required, otherwise `OutboundError`."""
    # GitHub responds with a form by default. GitHub and Slack report errors with status 200.
    fields = response.json() or dict(parse_qsl(response.body.decode("latin-1")))
    # If Slack returns a user token in `authed_user`, the top-level token is the bot's.
    user_fields = _get_object(fields, "authed_user")
    source = user_fields if user_fields.get("access_token") else fields
    # An empty `refresh_token` means none, and an `expires_in` of 0 means no expiry.
    values = {name: source[name] for name in TokenResponse.model_fields if source.get(name)}
    with suppress(ValidationError):
        tokens = IssuedTokens(**values, account_id=_get_account_id(fields))
        tokens.expires_in = tokens.expires_in or None
        return tokens
    raise _classify_error(response.status, fields)


def _classify_error(status: int, fields: dict[str, Any]) -> OutboundError:
    fields = _get_object(fields, "error") or fields
    candidates = [fields.get(name) for name in ("error", "code", "status", "category")]
    codes = [code for code in candidates if isinstance(code, str) and ERROR_CODE.fullmatch(code)]
    code = codes[0] if codes else "no token"
    description = str(fields.get("error_description") or fields.get("message") or "")
    message = f"the provider answered {status} ({code})"
    is_transient = status in (408, 429) or status >= 500
    if not is_transient and _is_grant_invalid(code.lower(), description.lower()):
        return InvalidGrantError(message)
    return OutboundError(message)


def _is_grant_invalid(code: str, description: str) -> bool:
    """Return False if uncertain: a client error would otherwise invalidate every user's grant."""
    description = description[:_MAX_DESCRIPTION_LENGTH]
    if _CLIENT_ERROR.search(f"{code} {description}"):
        return False
    if code in _INVALID_GRANT_CODES:
        return True
    # Atlassian's `unauthorized_client` is about the grant, and Google's is about the client.
    text = description or code
    if re.search(r"client|grant[ _]type|scope", text):
        return False
    return bool(_REFRESH_TOKEN.search(text) and _INVALIDITY.search(text))


def _get_account_id(fields: dict[str, Any]) -> str | None:
    # The ID token came directly from the token endpoint, so its signature need not be checked.
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        payload = str(fields["id_token"]).split(".")[1]
        return str(json.loads(urlsafe_b64decode(payload.encode()))["sub"])
    slack_user = _get_object(fields, "authed_user")
    notion_user = _get_object(_get_object(fields, "owner"), "user")
    account_id = slack_user.get("id") or notion_user.get("id")
    return str(account_id) if account_id else None


def _get_object(fields: dict[str, Any], name: str) -> dict[str, Any]:
    value = fields.get(name)
    return value if isinstance(value, dict) else {}
