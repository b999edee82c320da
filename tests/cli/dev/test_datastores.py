import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import psutil
import psycopg
import pytest
import redis

from app.cli.dev.datastores import Postgres, Valkey
from tests.harness import list_remaining_processes, wait_until


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("it's a folder")) as postgres:
        yield postgres


@pytest.fixture
def valkey(tmp_path):
    with Valkey(tmp_path) as valkey:
        yield valkey


def run_query(url, statement):
    with psycopg.connect(url) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_postgres_is_durable_by_default(postgres):
    assert run_query(postgres.url, "SHOW fsync") == [("on",)]


def test_postgres_requires_its_password(postgres):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres.url, password="wrong")


@pytest.mark.parametrize("stop_method", ["stop", "kill"])
def test_postgres_restarts_with_the_same_url_and_data(postgres, stop_method):
    run_query(postgres.url, f"CREATE TABLE before_{stop_method} AS SELECT 42")

    with psycopg.connect(postgres.url, autocommit=True):
        getattr(postgres, stop_method)()
        assert not postgres.is_ready()
        postgres.start()

    assert run_query(postgres.url, f"TABLE before_{stop_method}") == [(42,)]


def test_postgres_recovers_from_an_interrupted_first_start(tmp_path):
    (tmp_path / "postgres.new").mkdir()
    (tmp_path / "postgres.new/PG_VERSION").write_text("18")

    with Postgres(tmp_path, durable=False) as postgres:
        assert postgres.is_ready()


def test_valkey_requires_its_password(valkey):
    with socket.create_connection(("127.0.0.1", urlsplit(valkey.url).port)) as connection:
        connection.sendall(b"GET key\r\n")

        assert connection.recv(100).startswith(b"-NOAUTH")


@pytest.mark.parametrize("stop_method", ["stop", "kill"])
def test_valkey_restarts_empty_with_the_same_url(valkey, stop_method):
    with redis.Redis.from_url(valkey.url) as client:
        client.set("key", "value")

    getattr(valkey, stop_method)()
    assert not valkey.is_ready()
    valkey.start()

    with redis.Redis.from_url(valkey.url) as client:
        assert client.keys() == []


def test_datastores_listen_on_loopback_only(postgres, valkey):
    for datastore in (postgres, valkey):
        try:
            sockets = psutil.Process(datastore.process.pid).net_connections("all")
        except psutil.AccessDenied:
            pytest.skip("this user may not inspect another's sockets")
        listening = {(s.family, s.laddr) for s in sockets if s.status == psutil.CONN_LISTEN}
        assert listening == {(socket.AF_INET, ("127.0.0.1", urlsplit(datastore.url).port))}


def test_datastores_exit_with_their_parent_and_can_restart(tmp_path):
    script = """
import sys
from pathlib import Path
from app.cli.dev.datastores import Postgres, Valkey
with Postgres(Path(sys.argv[1]), durable=False), Valkey(Path(sys.argv[1])):
    print("ready", flush=True)
    input()
"""
    command = [sys.executable, "-c", script, os.fspath(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"ready\n"
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()

    with Postgres(tmp_path) as postgres:
        assert postgres.is_ready()
    wait_until(lambda: not list_remaining_processes(descendants))
