import importlib
from pathlib import Path

from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlmodel import SQLModel

import app.core.config_cache
from app.core.migrations import migrate, open_alembic_config


def test_migrations_match_the_models(database_url):
    root = Path(app.__file__).parents[1]
    for models in root.glob("app/**/models.py"):
        importlib.import_module(".".join(models.relative_to(root).with_suffix("").parts))
    migrate(database_url)  # A second time, which must change nothing.

    with open_alembic_config(database_url) as config:
        context = MigrationContext.configure(config.attributes["connection"])
        assert compare_metadata(context, SQLModel.metadata) == []


def test_a_running_release_survives_a_migration_that_adds_columns(make_stack):
    stack = make_stack()
    tenant_env = stack.create_tenant_env()
    assert tenant_env.api.run(tenant_env.agent).status == "completed"

    for table in ("runs", "sessions", "events", "calls"):
        stack.sql(f"ALTER TABLE {table} ADD COLUMN newer int NOT NULL DEFAULT 0")

    assert [tenant_env.api.run(tenant_env.agent).status for _ in range(3)] == ["completed"] * 3
    assert "Traceback" not in stack.workers[0].output
