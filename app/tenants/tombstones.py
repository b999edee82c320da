"""Tombstones, which record the erasure of a user or tenant for 31 days.

A write that began before an erasure may commit after it. Such a writer calls `is_erased_since`
after its commit, and undoes its write if the result is true. An erasure stores its tombstone before
it deletes, so either the writer sees the tombstone or the erasure sees the write.
"""

import secrets
from dataclasses import dataclass
from datetime import datetime

from app.core import clock
from app.core.db import Database
from app.core.errors import Conflict


def build_subject_sql(user_id: str) -> str:
    """Build SQL for the `subject` of the SQL expression `user_id`, in the tenant `%(tenant)s`."""
    salt = "(SELECT salt FROM tenants WHERE id = %(tenant)s::text)"
    return f"encode(sha256(convert_to({salt} || {user_id}, 'UTF8')), 'hex')"


def build_erased_spend_sql(user_id: str) -> str:
    """Build SQL for the pre-erasure spend of `user_id` in `%(month)s` and `%(tenant)s`."""
    return f"""coalesce((
        SELECT spent_usd FROM tombstones WHERE tenant_id = %(tenant)s::text AND month = %(month)s
            AND subject = {build_subject_sql(user_id)}), 0)"""


_SUBJECT = f"coalesce({build_subject_sql('%(user)s::text')}, '')"

_UPSERT_TOMBSTONE = f"""
INSERT INTO tombstones AS t (tenant_id, subject, erased_at, pseudonym_key)
VALUES (%(tenant)s::text, {_SUBJECT}, %(now)s, %(key)s)
ON CONFLICT (tenant_id, subject) DO UPDATE
SET erased_at = greatest(t.erased_at, excluded.erased_at),
    pseudonym_key = coalesce(t.pseudonym_key, excluded.pseudonym_key)
RETURNING pseudonym_key
"""

_DISCARD_KEY = f"""
UPDATE tombstones SET pseudonym_key = NULL
WHERE tenant_id = %(tenant)s::text AND subject = {_SUBJECT}
"""

_ERASED_SINCE = f"""
SELECT 1 FROM tombstones
WHERE tenant_id = %(tenant)s::text AND subject IN ('', {_SUBJECT}) AND erased_at >= %(since)s
"""


class UserErased(Conflict):
    def __init__(self) -> None:
        message = "The user was erased while this request was in progress, so nothing was stored."
        super().__init__("user_erased", message)


@dataclass(frozen=True)
class Subject:
    """The target of an erasure: one user, or the whole tenant if `user_id` is None."""

    tenant_id: str
    user_id: str | None

    @property
    def params(self) -> dict[str, str | None]:
        return {"tenant": self.tenant_id, "user": self.user_id}

    @property
    def condition(self) -> str:
        """SQL that selects the subject's rows, given `params`."""
        user_filter = "" if self.user_id is None else " AND user_id = %(user)s::text"
        return f"tenant_id = %(tenant)s::text{user_filter}"


async def store_tombstone(db: Database, subject: Subject) -> str:
    """Store or renew the tombstone, and return the key from which pseudonyms are derived."""
    params = subject.params | {"now": clock.now(), "key": secrets.token_hex(32)}
    (row,) = await db.fetch(_UPSERT_TOMBSTONE, params)
    return str(row["pseudonym_key"])


async def discard_pseudonym_key(db: Database, subject: Subject) -> None:
    await db.fetch(_DISCARD_KEY, subject.params)


async def is_erased_since(db: Database, subject: Subject, since: datetime) -> bool:
    return bool(await db.fetch(_ERASED_SINCE, subject.params | {"since": since}))
