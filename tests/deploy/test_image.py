"""Runs the Dockerfile's steps without a container engine, on the image's Python version."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.deploy.commands import CommandError, install_binary, run_command
from tests.deploy.compose import assert_compose_works
from tests.deploy.containers import ROOT, Containers
from tests.harness.environment import build_clean_environment

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
BUILD, FINAL = (
    re.findall(r"^([A-Z]+) (.*)", stage, re.MULTILINE) for stage in DOCKERFILE.split("FROM ")[1:]
)
(PYTHON,) = set(re.findall(r"^FROM python:([\d.]+)", DOCKERFILE, re.MULTILINE))


def list_build_context():
    """Return the paths that .dockerignore allows, and assert that it excludes all others."""
    first, *rules = re.findall(r"^[^#\n].*", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert first == "*"
    return [rule.removeprefix("!") for rule in rules if rule.startswith("!")]


def build_image(root, change_lock=lambda text: text):
    """Run the build stage with `root` as the file system root. Return the install directory."""
    image, source_directory = root / "warmloop", root / "src"
    source_directory.mkdir()
    run_command(install_binary(f"python{PYTHON}"), "-m", "venv", root / "base")
    env = build_clean_environment() | {"PATH": f"{root / 'base' / 'bin'}{os.pathsep}{os.defpath}"}
    for instruction, text in BUILD:
        if instruction == "ENV":
            env |= dict(pair.split("=") for pair in text.split())
        elif instruction == "COPY":
            names = list_build_context() if text == ". ." else text.split()[:-1]
            assert set(names) <= set(list_build_context())
            run_command("cp", "-R", *names, source_directory, cwd=ROOT)
            lock = source_directory / "requirements.lock"
            lock.write_text(change_lock(lock.read_text()))
        elif instruction == "RUN":
            run_command(
                "sh", "-c", text.replace("/opt/warmloop", str(image)), cwd=source_directory, env=env
            )
    shutil.rmtree(source_directory)
    return image


@pytest.fixture(scope="module")
def image():
    with tempfile.TemporaryDirectory() as root:
        Path(root).chmod(0o755)  # For the image's user.
        yield build_image(Path(root))


def test_build_context_excludes_secrets_and_local_state():
    assert [name for name in list_build_context() if not re.fullmatch(r"\w[\w.]*", name)] == []


@pytest.mark.slow
def test_image_has_exactly_the_locked_runtime_packages(image):
    script = "import importlib.metadata as m; [print(d.name, d.version) for d in m.distributions()]"
    lines = (
        run_command(image / "bin" / "python", "-Ic", script).lower().replace("_", "-").splitlines()
    )
    installed = dict(line.split() for line in lines)
    locked = re.findall(r"^(\S+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE)

    assert {name for name, _ in installed.items() - set(locked)} == {"warmloop"}
    assert "botocore" in installed
    assert not installed.keys() & {"pytest", "mypy", "ruff", "playwright", "psutil", "pip", "uv"}


@pytest.mark.slow
def test_hash_mismatch_fails_the_build(tmp_path):
    def corrupt_hash(lock):
        return re.sub(r"(?m)^(click==\S+)( \\\n +--hash=\S+)+", rf"\1 --hash=sha256:{0:064}", lock)

    with pytest.raises(CommandError, match=r"Hash mismatch for `click"):
        build_image(tmp_path, corrupt_hash)


@pytest.mark.slow
def test_image_runs_as_its_user_on_a_read_only_file_system(image, make_stack, tmp_path):
    settings = dict(FINAL)
    user, group = settings["USER"].split(":")
    read_only = (
        "findmnt -no TARGET -T /tmp | xargs mount -o remount,bind,ro; mount -o remount,bind,ro /"
    )
    wrapper_command = ["unshare", "--mount", "sh", "-ec", f'{read_only}; exec "$@"', "confine"]
    wrapper_command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
    if not shutil.which("unshare") or subprocess.run([*wrapper_command, "true"]).returncode:
        pytest.skip("needs root on Linux, to mount read-only")

    assert json.loads(settings["ENTRYPOINT"]) == ["warmloop"]
    with pytest.raises(CommandError, match="Read-only file system"):
        run_command(*wrapper_command, "mktemp")
    with Containers(tmp_path, image / "bin", wrapper_command) as containers:
        assert_compose_works(make_stack, containers)
