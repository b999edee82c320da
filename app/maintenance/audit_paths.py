"""Pseudonymizes user and session ids in the paths of audit entries."""

import re
from urllib.parse import unquote_plus

from app.core.db import Database
from app.maintenance.pseudonyms import build_pseudonym_sql
from app.tenants.tombstones import Subject

_BATCH_ROWS = 1000

# The path is stored decoded, and its query as it was sent. The first pattern that matches applies.
_USER_IN_PATH = re.compile(
    r"/v1(?:/admin/tenants/[^/]+)?/users/(.+)/(?:content|export)(?:\?.*)?", re.DOTALL
)
_USER_IN_QUERY = re.compile(r"(?<=[?&]user=)[^&]+")

_TENANT_FILTER = """(
    tenant_id = %(tenant)s::text
    OR (tenant_id IS NULL AND starts_with(path, '/v1/admin/tenants/' || %(tenant)s::text || '/'))
)"""

_SELECT_CANDIDATES = f"""
SELECT id, path FROM audit_entries
WHERE {_TENANT_FILTER} AND path ~* %(pattern)s AND id > %(after)s ORDER BY id LIMIT {_BATCH_ROWS}
"""

_REPLACE_USERS = f"""
UPDATE audit_entries SET path = prefix || {build_pseudonym_sql("user_id")} || suffix
FROM unnest(%(ids)s::text[], %(prefixes)s::text[], %(users)s::text[], %(suffixes)s::text[])
    AS found(id, prefix, user_id, suffix)
WHERE audit_entries.id = found.id
"""

# The ledger identifies the user of a previously erased session. A session with no calls is
# attributed to the user if its id contains the user id.
_SESSION_ID = "substr(path, length('/v1/sessions/') + 1)"
_REPLACE_SESSIONS = f"""
UPDATE audit_entries SET path = '/v1/sessions/' || {build_pseudonym_sql(_SESSION_ID)}
WHERE tenant_id = %(tenant)s::text AND starts_with(path, '/v1/sessions/')
  AND (%(user)s::text IS NULL OR coalesce(
    (SELECT bool_or(user_id IS NOT DISTINCT FROM %(user)s::text) FROM calls
     WHERE tenant_id = %(tenant)s::text AND session_id = {_SESSION_ID} AND ended_at IS NOT NULL),
    strpos({_SESSION_ID}, %(user)s::text) > 0))
"""


async def pseudonymize_audit_log(db: Database, subject: Subject, key: str) -> None:
    """Must run before `pseudonymize_ledger`, because the ledger maps sessions to users."""
    params = subject.params | {"key": key}
    await db.fetch(_REPLACE_SESSIONS, params)
    search_params = subject.params | {
        "pattern": _build_search_pattern(subject.user_id),
        "after": "",
    }
    while entries := await db.fetch(_SELECT_CANDIDATES, search_params):
        search_params["after"] = entries[-1]["id"]
        replacements = []
        for entry in entries:
            parts = split_at_user(entry["path"])
            if parts and subject.user_id in (None, parts[1]):
                replacements.append((entry["id"], *parts))
        if replacements:
            columns = map(list, zip(*replacements, strict=True))
            names = ("ids", "prefixes", "users", "suffixes")
            await db.fetch(_REPLACE_USERS, params | dict(zip(names, columns, strict=True)))


def split_at_user(path: str) -> tuple[str, str, str] | None:
    """Return the text before the user id, the decoded id, and the text after it."""
    if match := _USER_IN_PATH.fullmatch(path):
        # These routes take no query. An older entry has one if the id contains a question mark.
        return path[: match.start(1)], match[1], path[match.end(1) :].partition("?")[0]
    if match := _USER_IN_QUERY.search(path):
        return path[: match.start()], unquote_plus(match[0]), path[match.end() :]
    return None


def _build_search_pattern(user_id: str | None) -> str:
    """Build a Postgres regular expression that matches at least every encoding of `user_id`."""
    characters = (
        f"({character}|%..)" if character.isascii() and character.isalnum() else "(.|(%..){1,4})"
        for character in (user_id or "")[:32]
    )
    return f"(/users/|[?&]user=){''.join(characters)}"
