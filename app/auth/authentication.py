"""Resolves a credential to a `Caller`: the admin key, an API key, a Warmloop token or a JWT."""

import secrets

from app.auth import keys, tokens
from app.auth.caller import Caller
from app.auth.existence import ExistenceCheck
from app.auth.issuers import get_issuer
from app.auth.oidc import OidcVerifier, has_jwt_format
from app.backend import Backend
from app.core import clock
from app.core.errors import NotFound, Unauthorized

_VALID_DIGESTS = """
SELECT digest AS value FROM keys WHERE digest = ANY(%(values)s) AND revoked_at IS NULL
"""


class Authenticator:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._oidc_verifier = OidcVerifier(backend)
        self._digest_check = ExistenceCheck(backend.db, _VALID_DIGESTS)
        self._admin_key_digest = keys.hash_key(backend.settings.admin_key.get_secret_value())

    async def authenticate(self, credential: str) -> Caller:
        if not credential:
            message = "Send a key as 'Authorization: Bearer' or 'X-API-Key'."
            raise Unauthorized("missing_key", message)
        digest = keys.hash_key(credential)
        if secrets.compare_digest(digest, self._admin_key_digest):
            return Caller.for_operator()
        if credential.startswith(tokens.PREFIX):
            caller = tokens.parse_token(self._backend.cipher, credential)
        elif has_jwt_format(credential):
            caller = await self._oidc_verifier.verify_token(credential)
        else:
            caller = await self._authenticate_key(digest)
        await self.validate_caller(caller)
        return caller

    async def _authenticate_key(self, digest: str) -> Caller:
        catalog = self._backend.config_cache
        if not (
            catalog.is_cached(keys.get_caller_by_key_digest, digest)
            or await self._digest_check.exists(digest)
        ):
            raise keys.build_invalid_key_error()
        return await catalog.get(keys.get_caller_by_key_digest, digest)

    async def validate_caller(self, caller: Caller) -> None:
        """Raise `Unauthorized` if the caller's credential, key or issuer is no longer valid."""
        catalog = self._backend.config_cache
        expiry_times = [caller.expires_at]
        if caller.key_id:
            expiry_times.append(await catalog.get(keys.get_key_expiry, caller.key_id))
        if any(expires_at and expires_at <= clock.now() for expires_at in expiry_times):
            message = "The API key or token has expired or been revoked."
            raise Unauthorized("credential_expired", message)
        if caller.issuer_id:
            try:
                await catalog.get(get_issuer, caller.tenant, caller.issuer_id)
            except NotFound:
                message = "The token's issuer is no longer trusted."
                raise Unauthorized("invalid_token", message) from None
