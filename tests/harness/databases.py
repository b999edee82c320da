"""New, migrated databases on a Postgres server that stacks share."""

import uuid
from contextlib import contextmanager

import psycopg

from app.cli.dev.process import Process, build_warmloop_command
from tests.harness.environment import build_process_environment


def run_migrations(url, directory, command=None):
    env = build_process_environment({"database_url": url})
    command = [*(command or build_warmloop_command()), "migrate"]
    Process("migrate", command, log=directory / "migrate.log", env=env).run()


class Databases:
    """Migrates one template database and copies it, which is much faster than migrating each."""

    def __init__(self, postgres, directory):
        self._postgres = postgres
        self._execute("CREATE DATABASE migrated")
        run_migrations(postgres.get_database_url("migrated"), directory)

    @contextmanager
    def create_database(self):
        """Yield the URL of a new database, and drop it on exit."""
        name = f"test_{uuid.uuid4().hex}"
        self._execute(f"CREATE DATABASE {name} TEMPLATE migrated")
        try:
            yield self._postgres.get_database_url(name)
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement):
        with psycopg.connect(self._postgres.url, autocommit=True) as connection:
            connection.execute(statement)
