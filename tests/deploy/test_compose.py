"""docker-compose.yml."""

import shutil
import stat

import pytest

from tests.deploy.commands import CommandError
from tests.deploy.compose import assert_compose_works, read_services, write_secrets
from tests.deploy.containers import ROOT, Containers


def test_services_serve_requests_and_hand_off_runs(make_stack, tmp_path):
    with Containers(tmp_path) as containers:
        assert_compose_works(make_stack, containers)


@pytest.mark.parametrize(
    "secret", ["POSTGRES_PASSWORD", "REDIS_PASSWORD", "WARMLOOP_ADMIN_KEY", "WARMLOOP_SECRET_KEY"]
)
def test_no_secret_has_a_default(tmp_path, secret):
    example = (ROOT / ".env.example").read_text()
    others_set = example.replace("=\n", "=x\n").replace(f"\n{secret}=x", f"\n{secret}=")
    (tmp_path / ".env").write_text(others_set)

    with pytest.raises(CommandError, match=f"required variable {secret} is missing"):
        read_services(tmp_path)


def test_the_secrets_are_private_and_never_replaced(tmp_path):
    write_secrets(tmp_path)
    shutil.copy(tmp_path / ".env", tmp_path / "first")

    with pytest.raises(CommandError):
        write_secrets(tmp_path)

    assert (tmp_path / ".env").read_text() == (tmp_path / "first").read_text()
    assert stat.S_IMODE((tmp_path / ".env").stat().st_mode) == 0o600


def test_only_the_api_port_is_published_and_only_on_loopback(tmp_path):
    write_secrets(tmp_path)

    services = read_services(tmp_path)

    published_ports = [
        (name, p["host_ip"]) for name, s in services.items() for p in s.get("ports", [])
    ]
    assert published_ports == [("api", "127.0.0.1")]
    assert set(services) == {"postgres", "redis", "migrate", "api", "worker"}


def test_env_file_with_bom_and_crlf_configures_api_and_workers(tmp_path):
    write_secrets(tmp_path)
    text = (tmp_path / ".env").read_text() + "WARMLOOP_LOG_LEVEL=DEBUG\nWORKERS=5\n"
    (tmp_path / ".env").write_text(text, encoding="utf-8-sig", newline="\r\n")

    services = read_services(tmp_path)

    for name in ("api", "worker"):
        assert services[name]["environment"]["WARMLOOP_LOG_LEVEL"] == "DEBUG"
    assert services["worker"]["deploy"]["replicas"] == 5
