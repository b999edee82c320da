"""Locate the Postgres and Valkey executables."""

from pathlib import Path

from app.cli.dev import conda

_PACKAGES = ("postgresql 18.*", "valkey-server 9.*")
_ENVIRONMENT_NAME = "postgres-18-valkey-9"


def is_installed() -> bool:
    return conda.is_installed(_ENVIRONMENT_NAME)


def get_binary_path(name: str) -> Path:
    """Return the path of the executable `name`, installing both packages if necessary."""
    return conda.installed(_ENVIRONMENT_NAME, *_PACKAGES) / "bin" / name
