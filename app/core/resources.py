"""Locates directories that are at the root of a checkout, but inside the package in a wheel."""

from pathlib import Path
from typing import Literal

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def get_bundled_directory(name: Literal["migrations", "prompts"]) -> Path:
    wheel_directory = _PACKAGE_DIRECTORY / "bundled" / name
    return wheel_directory if wheel_directory.is_dir() else _PACKAGE_DIRECTORY.parent / name
