"""Runs the tools that check deployment files. They are downloaded once from conda-forge."""

import os
import shutil
import subprocess

import pytest

from app.cli.dev import conda

# All packages of a group are installed when one of its binaries is first requested.
_PACKAGES_BY_GROUP = {
    "deploy-tools": ["kubernetes-helm", "docker-compose", "prometheus"],
    "kubernetes": ["kubernetes-server", "kubernetes-client", "etcd"],
    "image-python": ["python 3.14.*", "pip"],
}
_GROUP_BY_BINARY = {
    "helm": "deploy-tools",
    "docker-compose": "deploy-tools",
    "prometheus": "deploy-tools",
    "kube-apiserver": "kubernetes",
    "kubectl": "kubernetes",
    "etcd": "kubernetes",
    "python3.14": "image-python",
}


class CommandError(Exception):
    """A command exited with a nonzero status. The message is its output."""


def run_command(*command, env=None, **options):
    """Run `command` and return its stdout. It gets only `env`, so it cannot use a real cluster."""
    env = {"PATH": os.defpath} | (env or {})
    result = subprocess.run(command, env=env, capture_output=True, text=True, **options)
    if result.returncode:
        raise CommandError(result.stdout + result.stderr)
    return result.stdout


def find_system_binary(name):
    """Return the path of a binary that conda-forge lacks, or skip the test if it is missing."""
    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    return shutil.which(name, path=path) or pytest.skip(f"needs {name}")


def install_binary(name):
    return (
        conda.installed(_GROUP_BY_BINARY[name], *_PACKAGES_BY_GROUP[_GROUP_BY_BINARY[name]])
        / "bin"
        / name
    )
