"""Verifies a JWT against the public keys of its issuer."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, get_args

from joserfc import jws, jwt
from joserfc.errors import BadSignatureError, InvalidKeyIdError

from app.auth.caller import Caller
from app.auth.existence import ExistenceCheck
from app.auth.issuers import build_unknown_issuer_error, list_registrations
from app.auth.key_sets import MALFORMED_INPUT_ERRORS, KeySetCache
from app.auth.models import Issuer
from app.auth.schemas import AudienceClaim
from app.auth.user_prefixes import get_namespace
from app.backend import Backend
from app.core.errors import Unauthorized
from app.core.sanitize import clean_text

_LEEWAY_SECONDS = 30
_REGISTERED_URLS = "SELECT DISTINCT issuer AS value FROM issuers WHERE issuer = ANY(%(values)s)"


class _Registry(jws.JWSRegistry):
    max_header_length = 8192  # Some issuers include a certificate in the header.


def has_jwt_format(credential: str) -> bool:
    return credential.count(".") == 2


class OidcVerifier:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._key_sets = KeySetCache(backend.outbound)
        self._url_check = ExistenceCheck(backend.db, _REGISTERED_URLS)

    async def verify_token(self, token: str) -> Caller:
        try:
            issuer = await self._find_registration(token)
            claims = await self._verify_claims(token, issuer)
            catalog = self._backend.config_cache
            namespace = await catalog.get(get_namespace, issuer.tenant_id, issuer.issuer)
            user = namespace.build_user_id(_read_user_claim(claims, issuer))
            expires_at = datetime.fromtimestamp(min(claims["exp"], 2**33) + _LEEWAY_SECONDS, UTC)
        except MALFORMED_INPUT_ERRORS as error:
            cause = clean_text(str(error))[:200]
            raise Unauthorized("invalid_token", f"The token was rejected: {cause}.") from None
        return Caller(
            tenant_id=issuer.tenant_id,
            key_id=None,
            issuer_id=issuer.id,
            run_id=None,
            user_id=user,
            agents=None if issuer.agents is None else frozenset(issuer.agents),
            scopes=frozenset(issuer.scopes),
            sees_details=issuer.show_details,
            expires_at=expires_at,
        )

    async def _find_registration(self, token: str) -> Issuer:
        """Select the registration by unverified claims. Its keys then verify the token."""
        claims = json.loads(jws.extract_compact(token.encode(), registry=_Registry()).payload)
        if not (isinstance(claims, dict) and isinstance(claims.get("iss"), str)):
            raise ValueError("it has no `iss` claim")
        catalog = self._backend.config_cache
        url = clean_text(claims["iss"])
        if not (catalog.is_cached(list_registrations, url) or await self._url_check.exists(url)):
            raise build_unknown_issuer_error(url)
        issuers = await catalog.get(list_registrations, url)
        return _select_registration(issuers, claims)

    async def _verify_claims(self, token: str, issuer: Issuer) -> dict[str, Any]:
        registry = _Registry(algorithms=issuer.algorithms, strict_check_header=False)
        try:
            key_set = await self._key_sets.get_key_set(issuer)
            claims = jwt.decode(token, key_set, registry=registry).claims
        except InvalidKeyIdError, BadSignatureError:  # The issuer may have a new key.
            key_set = await self._key_sets.get_key_set(issuer, max_age_seconds=0)
            claims = jwt.decode(token, key_set, registry=registry).claims
        jwt.JWTClaimsRegistry(leeway=_LEEWAY_SECONDS, exp={"essential": True}).validate(claims)
        return claims


def _select_registration(issuers: Sequence[Issuer], claims: dict[str, Any]) -> Issuer:
    """`issuers` are the registrations of the token's `iss`, oldest first."""
    by_audience = {(issuer.audience_claim, issuer.audience): issuer for issuer in issuers}
    matches = [by_audience[pair] for pair in _list_audiences(claims) if pair in by_audience]
    if not matches:
        raise ValueError(_describe_mismatch(issuers, claims))
    # A token can match several tenants, through a default audience or its client id. Neither claim
    # order nor registration order is safe alone, so the two must agree.
    first = matches[0]
    if any(
        match.tenant_id != first.tenant_id and match.created_at <= first.created_at
        for match in matches
    ):
        raise ValueError("its audiences match registrations of more than one tenant")
    return first


def _list_audiences(claims: dict[str, Any]) -> list[tuple[str, str]]:
    """Return (claim name, audience) pairs in order of precedence."""
    pairs = []
    for name in get_args(AudienceClaim):
        value = claims.get(name)
        values = value if name == "aud" and isinstance(value, list) else [value]
        pairs += [(name, audience) for audience in values if isinstance(audience, str)]
    return pairs


def _describe_mismatch(issuers: Sequence[Issuer], claims: dict[str, Any]) -> str:
    expected = sorted({issuer.audience_claim for issuer in issuers})
    if present := [name for name in expected if name in claims]:
        return f"its `{'` or `'.join(present)}` is not a registered `audience` of its issuer"
    return (
        f"it has no `{'` or `'.join(expected)}` claim. Set the issuer's `audience_claim` to the "
        "one of `aud`, `client_id` and `azp` that its tokens have"
    )


def _read_user_claim(claims: dict[str, Any], issuer: Issuer) -> str:
    claim = issuer.user_claim
    user = str(claims[claim]) if type(claims.get(claim)) in (str, int) else ""
    if not 0 < len(user) <= 256 or user != clean_text(user):
        raise ValueError(f"its '{claim}' is not a user id")
    if claim == "email":
        _check_email_verified(claims.get("email_verified"), issuer)
    return user


def _check_email_verified(email_verified: object, issuer: Issuer) -> None:
    if email_verified is None:
        if issuer.require_email_verified:
            raise ValueError(
                "it has no `email_verified` claim. Add that claim, or if the issuer verifies every "
                "address, set its `require_email_verified` to false"
            )
    elif str(email_verified).lower() != "true":  # Cognito and Apple send a string.
        raise ValueError("its email is not verified")
