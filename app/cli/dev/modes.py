"""Keep the data of real and simulated traffic separate.

Each mode has its own directory, and therefore its own private datastores. A user-supplied database
could be passed to both modes, so the first mode to use it claims it. Redis holds no persistent
data.
"""

import os
from enum import StrEnum

import psycopg

from app.cli.dev.errors import DevError

# An empty schema marks a simulated database. Migrations ignore it.
_SIMULATED_SCHEMA = "warmloop_simulated"


class Mode(StrEnum):
    REAL = "real"
    SIMULATED = "simulated"

    @classmethod
    def from_environment(cls, *, simulate: bool) -> Mode:
        is_real = os.environ.get("ANTHROPIC_API_KEY") and not simulate
        return cls.REAL if is_real else cls.SIMULATED


def claim_database(url: str, mode: Mode) -> None:
    """Claim the database at `url` for `mode`. Raise `DevError` if the other mode has claimed it."""
    try:
        with psycopg.connect(url, connect_timeout=10) as connection:
            database_mode = _detect_database_mode(connection)
            if database_mode is None and mode is Mode.SIMULATED:
                connection.execute(f"CREATE SCHEMA {_SIMULATED_SCHEMA}")
    except psycopg.ProgrammingError as error:
        # psycopg's message for an invalid URL includes the URL and its password.
        reason = error.diag.message_primary or "it is not a valid postgresql:// URL"
        raise DevError(f"Cannot use WARMLOOP_DATABASE_URL: {reason}") from error
    except psycopg.Error as error:
        reason = str(error).partition("\n")[0]
        raise DevError(f"Cannot use WARMLOOP_DATABASE_URL: {reason}") from error
    if database_mode not in (None, mode):
        raise DevError(
            f"The database in WARMLOOP_DATABASE_URL holds {database_mode} data, which must not "
            f"mix with {mode} traffic. Use another database, or unset the variable to get a "
            "private one."
        )


def _detect_database_mode(connection: psycopg.Connection) -> Mode | None:
    def is_true(condition: str) -> bool:
        return connection.execute(f"SELECT WHERE {condition}").fetchone() is not None

    if is_true(f"to_regnamespace('{_SIMULATED_SCHEMA}') IS NOT NULL"):
        return Mode.SIMULATED
    # Real data is detected without a marker, so a production database is also protected.
    if is_true("to_regclass('accounts') IS NOT NULL") and is_true("EXISTS (TABLE accounts)"):
        return Mode.REAL
    return None
