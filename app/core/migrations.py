"""Applies database migrations, and checks that the schema is current."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, create_engine, text
from sqlalchemy.exc import DBAPIError

from app.core.db_connection import CONNECTION_OPTIONS
from app.core.errors import StartupError
from app.core.resources import get_bundled_directory


@contextmanager
def open_alembic_config(database_url: str) -> Iterator[Config]:
    """Yield an Alembic configuration whose connection has an open transaction."""
    engine = create_engine(
        "postgresql+psycopg://",
        # A prepared statement would remain in a pooler's shared session.
        creator=lambda: psycopg.connect(database_url, prepare_threshold=None, **CONNECTION_OPTIONS),
        poolclass=NullPool,
    )
    try:
        connection = engine.connect()
    except DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise StartupError(f"Cannot use WARMLOOP_DATABASE_URL: {cause}") from None
    with connection, connection.begin():
        config = Config(attributes={"connection": connection})
        config.set_main_option(
            "script_location", str(get_bundled_directory("migrations")).replace("%", "%%")
        )
        yield config


def migrate(database_url: str) -> None:
    with open_alembic_config(database_url) as config:
        connection: Connection = config.attributes["connection"]
        connection.execute(text("SELECT pg_advisory_xact_lock(hashtext('warmloop migrate'))"))
        encoding = connection.scalar(text("SHOW server_encoding"))
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise StartupError(f"The database's encoding is {encoding}. Create it with UTF8.")
        command.upgrade(config, "head")


def require_current_schema(database_url: str) -> None:
    """A newer schema is accepted, so that old processes can restart during a rolling deploy."""
    with open_alembic_config(database_url) as config:
        current_revision = MigrationContext.configure(
            config.attributes["connection"]
        ).get_current_revision()
        _, *older_revisions = (
            script.revision for script in ScriptDirectory.from_config(config).walk_revisions()
        )
    if current_revision is None or current_revision in older_revisions:
        raise StartupError("The database's schema is not up to date. Run `warmloop migrate`.")
