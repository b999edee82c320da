"""Fetches and caches the public keys (JWKS) of OIDC issuers."""

import asyncio
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from joserfc.errors import JoseError
from joserfc.jwk import JWKRegistry, KeySet

from app.auth.models import Issuer
from app.core.errors import ServiceUnavailable
from app.outbound.client import OutboundClient, OutboundError

MALFORMED_INPUT_ERRORS = (
    JoseError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    RecursionError,
)
"""The exceptions that joserfc raises for arbitrary JSON."""

_CACHE_TTL_SECONDS = 300
_MIN_FETCH_INTERVAL_SECONDS = 2
"""The minimum time between fetches for one issuer, so that unknown key ids cannot flood it."""
_MAX_STALE_AGE_SECONDS = 24 * 3600
_FETCH_TIMEOUT_SECONDS = 5
_MAX_KEY_COUNT = 200


@dataclass
class _CacheEntry:
    key_set: KeySet | None = None
    fetched_at: float = 0
    attempted_at: float = 0
    error_message: str = ""
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class KeySetCache:
    def __init__(self, outbound: OutboundClient) -> None:
        self._outbound = outbound
        self._entries: defaultdict[tuple[str, str | None], _CacheEntry] = defaultdict(_CacheEntry)

    async def get_key_set(
        self, issuer: Issuer, max_age_seconds: float = _CACHE_TTL_SECONDS
    ) -> KeySet:
        # Any tenant can pair any `issuer` with its own `jwks_uri`, so both are in the cache key.
        entry = self._entries[issuer.issuer, issuer.jwks_uri]
        age_seconds = time.time() - entry.fetched_at
        # While one request refreshes keys that are still usable, other requests do not wait.
        can_skip = (
            max_age_seconds != 0 and age_seconds < _MAX_STALE_AGE_SECONDS and entry.lock.locked()
        )
        if age_seconds > max_age_seconds and not can_skip:
            async with entry.lock:
                if time.time() > entry.attempted_at + _MIN_FETCH_INTERVAL_SECONDS:
                    await self._refresh_entry(issuer, entry)
        # The last known keys are used during an outage of the issuer.
        if entry.key_set and time.time() < entry.fetched_at + _MAX_STALE_AGE_SECONDS:
            return entry.key_set
        raise ServiceUnavailable("issuer_unavailable", entry.error_message)

    async def _refresh_entry(self, issuer: Issuer, entry: _CacheEntry) -> None:
        try:
            entry.key_set = await _fetch_key_set(self._outbound, issuer)
            entry.fetched_at = time.time()
        except OutboundError as error:
            entry.error_message = _describe_failure(error)
        finally:
            entry.attempted_at = time.time()


async def check_key_set(outbound: OutboundClient, issuer: Issuer) -> list[str]:
    """Return a warning if the keys of `issuer` cannot be fetched."""
    try:
        await _fetch_key_set(outbound, issuer)
    except OutboundError as error:
        return [_describe_failure(error)]
    return []


def _describe_failure(error: OutboundError) -> str:
    return f"The issuer's keys could not be fetched: {error}."


async def _fetch_key_set(outbound: OutboundClient, issuer: Issuer) -> KeySet:
    jwks_uri = issuer.jwks_uri or await _discover_jwks_uri(outbound, issuer.issuer)
    entries = (await _fetch_json(outbound, jwks_uri, "`jwks_uri`")).get("keys")
    if isinstance(entries, list) and len(entries) > _MAX_KEY_COUNT:
        raise OutboundError(f"`jwks_uri` has more than {_MAX_KEY_COUNT} keys")
    keys = []
    for entry in entries if isinstance(entries, list) else ():
        with suppress(*MALFORMED_INPUT_ERRORS):  # One unsupported key must not disable the others.
            # Importing a private RSA key would block the event loop while it is validated.
            if "d" not in entry and entry["kty"] != "oct":
                keys.append(JWKRegistry.import_key(entry))
    if not keys:
        raise OutboundError("`jwks_uri` has no usable public key")
    return KeySet(keys)


async def _discover_jwks_uri(outbound: OutboundClient, issuer_url: str) -> str:
    url = f"{issuer_url.rstrip('/')}/.well-known/openid-configuration"
    advice = "Set `jwks_uri` if the issuer has no discovery document at that path"
    try:
        metadata = await _fetch_json(outbound, url, "/.well-known/openid-configuration")
    except OutboundError as error:
        raise OutboundError(f"{error}. {advice}") from None
    metadata_issuer, jwks_uri = metadata.get("issuer"), metadata.get("jwks_uri")
    if not (isinstance(metadata_issuer, str) and isinstance(jwks_uri, str)):
        raise OutboundError(f"the discovery document lacks `issuer` or `jwks_uri`. {advice}")
    if metadata_issuer != issuer_url:
        raise OutboundError(
            f"the discovery document's `issuer` is {metadata_issuer[:200]!r}, not {issuer_url!r}"
        )
    return jwks_uri


async def _fetch_json(outbound: OutboundClient, url: str, label: str) -> dict[str, Any]:
    try:
        response = await outbound.fetch("GET", url, timeout_seconds=_FETCH_TIMEOUT_SECONDS)
    except OutboundError as error:
        raise OutboundError(f"{label} failed, as {error}") from None
    except ValueError:
        raise OutboundError(f"{label} is not a valid URL") from None
    if not response.ok:
        raise OutboundError(f"{label} returned HTTP {response.status}")
    return response.json()
