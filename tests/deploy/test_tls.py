"""Postgres and Redis over TLS, with a self-signed certificate."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest
import redis
from kombu.exceptions import OperationalError

from app.cli.dev.binaries import get_binary_path
from app.cli.dev.errors import DevError
from app.cli.dev.ports import HOST, find_free_port
from app.core.task_queue import create_celery
from tests.deploy.commands import run_command
from tests.harness import Stack, wait_until
from tests.harness.databases import run_migrations


@dataclass
class TlsDatastores:
    stack: Stack
    certificate: Path
    database_url: str
    redis_url: str


def create_certificate(directory):
    """Create a key and a self-signed certificate for 127.0.0.1, and return their paths."""
    key, certificate = directory / "server.key", directory / "server.crt"
    run_command(
        get_binary_path("openssl"),
        *["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-subj", "/CN=store"],
        *["-addext", f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate],
    )
    os.chown(key, directory.stat().st_uid, -1)  # Postgres must own the key file.
    return key, certificate


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("tls"), apis=0, workers=0, durable=False) as stack:
        data_directory = stack.directory / "postgres"
        key, certificate = create_certificate(data_directory)
        (data_directory / "postgresql.auto.conf").write_text("ssl = on\n")
        stack.sql("SELECT pg_reload_conf()")
        wait_until(lambda: stack.sql("SHOW ssl")[0].ssl == "on")
        port = find_free_port()
        stack.redis.config_set(
            *["tls-key-file", str(key), "tls-cert-file", str(certificate)],
            *["tls-auth-clients", "no", "tls-port", port],
        )
        password = stack.redis.get_connection_kwargs()["password"]
        yield TlsDatastores(
            stack,
            certificate,
            f"{stack.database_url}?sslmode=verify-full",
            f"rediss://:{password}@{HOST}:{port}/0",
        )


def test_run_uses_tls_for_postgres_redis_and_celery(tls):
    stack = tls.stack
    urls = {
        "database_url": f"{tls.database_url}&sslrootcert={tls.certificate}",
        "redis_url": f"{tls.redis_url}?ssl_ca_certs={tls.certificate}",
    }
    # The worker trusts the certificate through the system CA store instead.
    system_ca_settings = {
        "database_url": f"{tls.database_url}&sslrootcert=system",
        "redis_url": tls.redis_url,
        "SSL_CERT_FILE": tls.certificate,
    }
    stack.redis.config_set("port", 0)  # Disables the plaintext port.
    run_migrations(urls["database_url"], stack.directory)
    stack.add_api(**urls)
    stack.add_worker(**system_ca_settings)
    tenant_env = stack.create_tenant_env()
    tenant_env.model.script("Sealed.")

    assert tenant_env.api.stream_run(tenant_env.agent).read().text == "Sealed."

    assert stack.redis.info("commandstats")["cmdstat_lpush"]["calls"] >= 1
    wait_until(lambda: stack.redis.llen("warmloop") == 0)
    assert [row.ssl for row in stack.sql("SELECT DISTINCT ssl FROM pg_stat_ssl")] == [True]


def test_untrusted_postgres_certificate_is_rejected(tls, tmp_path):
    _, other = create_certificate(tmp_path)

    with pytest.raises(DevError, match=r"WARMLOOP_DATABASE_URL.*certificate verify failed"):
        run_migrations(f"{tls.database_url}&sslrootcert={other}", tmp_path)


def test_untrusted_redis_certificate_is_rejected(tls):
    api = tls.stack.add_api(redis_url=tls.redis_url, wait=False)

    api.wait_until(lambda: "CERTIFICATE_VERIFY_FAILED" in api.output)

    assert not tls.stack.admin.with_replica(api).is_ready()


@pytest.mark.parametrize(
    ("host", "options", "expected_message"),
    [
        (HOST, "", "self-signed certificate"),
        (HOST, "?socket_timeout=3", "self-signed certificate"),
        ("localhost", "?ssl_ca_certs={certificate}", "not valid for 'localhost'"),
    ],
)
def test_celery_verifies_the_certificate_and_hostname(tls, host, options, expected_message):
    url = tls.redis_url.replace(HOST, host) + options.format(certificate=tls.certificate)

    with (
        closing(create_celery(url)) as celery,
        pytest.raises(OperationalError, match=expected_message),
    ):
        celery.connection_for_write().ensure_connection(max_retries=0)


def test_celery_parses_user_and_database_like_redis_py(tls):
    tls.stack.redis.execute_command("ACL SETUSER app on >p;/@ss ~* &* +@all")
    address = tls.redis_url.partition("@")[2].removesuffix("/0")
    url = f"rediss://app:p;%2F%40ss@{address}?db=3&ssl_ca_certs={tls.certificate}"

    with closing(create_celery(url)) as celery:
        celery.send_task("anything")

    with redis.Redis.from_url(url) as client:
        assert client.llen("warmloop") == 1
