"""Re-encrypts all stored secrets with the current secret key, while the service is running."""

import time
from dataclasses import dataclass
from typing import NamedTuple

import psycopg

from app.connections.oauth import OAuthGrant
from app.connections.token_refresh import NOT_REFRESHING
from app.core.cipher import CREDENTIALS_PURPOSE, Cipher
from app.core.db_connection import CONNECTION_OPTIONS
from app.core.settings import Settings


class _Column(NamedTuple):
    table: str
    name: str
    purpose: str = CREDENTIALS_PURPOSE
    update_condition: str = "true"


_ENCRYPTED_COLUMNS = (
    _Column("accounts", "encrypted_key"),
    _Column("oauth_providers", "encrypted_client_secret"),
    _Column("secrets", "encrypted_value"),
    _Column("webhooks", "encrypted_secret"),
    # An in-flight refresh compares and swaps the ciphertext, so re-encrypting would lose its token.
    _Column("connections", "sealed_grant", OAuthGrant.purpose, NOT_REFRESHING),
)


@dataclass
class RotationResult:
    changed_count: int = 0
    unreadable_count: int = 0
    """The number of values that neither key decrypts. They are left unchanged."""


def rotate_secret_key(settings: Settings) -> RotationResult:
    cipher = Cipher.from_settings(settings)
    result = RotationResult()
    with psycopg.connect(
        settings.database_url, autocommit=True, prepare_threshold=None, **CONNECTION_OPTIONS
    ) as db:
        for column in _ENCRYPTED_COLUMNS:
            while not _reencrypt_column(db, cipher, column, result):
                time.sleep(0.2)
        db.execute("UPDATE catalog_revision SET revision = '+' || revision")
    return result


def _reencrypt_column(
    db: psycopg.Connection, cipher: Cipher, column: _Column, result: RotationResult
) -> bool:
    """Return False if a row was being refreshed or changed concurrently, and needs another pass."""
    table, name, purpose, update_condition = column
    update = (
        f"UPDATE {table} SET {name} = %s WHERE ctid = %s AND {name} = %s AND {update_condition}"
    )
    is_done = True
    unreadable_count = 0
    rows = db.execute(f"SELECT ctid, {name} FROM {table} WHERE {name} <> ''").fetchall()
    for ctid, old_token in rows:
        new_token = cipher.reencrypt(old_token, purpose)
        if new_token is None:
            unreadable_count += 1
        elif new_token != old_token:
            row_count = db.execute(update, (new_token, ctid, old_token)).rowcount
            result.changed_count += row_count
            if not row_count:
                is_done = False
    if is_done:
        result.unreadable_count += unreadable_count
    return is_done
