"""Virtual environments, made with the commands of docs/operations.md."""

import subprocess
import sys

from tests.harness.environment import build_clean_environment


def create_environment(directory):
    subprocess.run([sys.executable, "-m", "venv", directory], check=True)
    return directory


def run_pip(environment, *arguments):
    command = [environment / "bin/pip", "--quiet", *arguments]
    subprocess.run(command, cwd=environment, env=build_clean_environment(), check=True)
