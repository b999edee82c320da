"""A process that fails to start prints a one-line error that contains no secret."""

import subprocess

import psycopg
import pytest

from app.cli.dev.process import build_warmloop_command
from tests.harness.environment import build_process_environment


@pytest.fixture
def get_startup_error(database_url, closed_port):
    def get_startup_error(command, **settings):
        datastore_urls = {
            "database_url": database_url,
            "redis_url": f"redis://127.0.0.1:{closed_port}",
        }
        port = ["--port", closed_port] if command == "serve" else []
        result = subprocess.run(
            build_warmloop_command(command, *port),
            env=build_process_environment(datastore_urls | settings),
            capture_output=True,
            text=True,
            timeout=60,
            check=False,
        )
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert "hunter2" not in result.stderr
        return result.stderr

    return get_startup_error


def test_all_invalid_settings_are_reported_together(get_startup_error):
    invalid_settings = {
        "admin_key": None,
        "secret_key": "hunter2",
        "database_url": "mysql://a:hunter2@",
    }

    message = get_startup_error("serve", **invalid_settings)

    assert all(f"WARMLOOP_{name.upper()}" in message for name in invalid_settings)


def test_a_short_admin_or_metrics_key_is_rejected(get_startup_error):
    message = get_startup_error("serve", admin_key="a", metrics_key="hunter2".ljust(15, "x"))

    assert "WARMLOOP_ADMIN_KEY: must have at least 16 characters" in message
    assert "WARMLOOP_METRICS_KEY: must have at least 16 characters" in message


def test_a_worker_will_not_start_on_an_unmigrated_database(get_startup_error, database_url):
    with psycopg.connect(database_url) as connection:
        connection.execute("DROP TABLE alembic_version")

    assert "warmloop migrate" in get_startup_error("worker")


@pytest.mark.parametrize("password", ["hunter2", "100%hunter2"], ids=["unreachable", "unescaped"])
def test_database_error_omits_the_password(get_startup_error, closed_port, password):
    url = f"postgresql://ann:{password}@127.0.0.1:{closed_port}/warmloop"

    assert "WARMLOOP_DATABASE_URL" in get_startup_error("migrate", database_url=url)


def test_malformed_redis_url_is_reported(get_startup_error):
    assert "WARMLOOP_REDIS_URL" in get_startup_error(
        "serve", redis_url="redis://:hunter2@127.0.0.1:port"
    )
