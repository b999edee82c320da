"""Install conda-forge packages into the cache directory, once."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

from app.cli.dev.paths import get_cache_directory
from app.cli.dev.process import Process


def is_installed(name: str) -> bool:
    return _get_completion_marker(name).exists()


def installed(name: str, *packages: str) -> Path:
    """Return the directory of environment `name`, installing `packages` if it does not exist.

    Each package is a conda match spec, such as "python 3.12.*".
    """
    if not is_installed(name):
        _install_once(name, packages)
    return get_cache_directory() / name


def _get_completion_marker(name: str) -> Path:
    return get_cache_directory() / name / ".complete"


def _install_once(name: str, packages: tuple[str, ...]) -> None:
    cache = get_cache_directory()
    if not cache.exists():
        cache.mkdir(parents=True, exist_ok=True)
        cache.chmod(0o755)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed(name):
            return
        shutil.rmtree(cache / name, ignore_errors=True)
        # Use a subprocess, because the installer's threads cannot be interrupted. The umask lets
        # the user `nobody` execute the installed files.
        Process(
            f"The download of {name}",
            [sys.executable, "-P", "-m", __name__, name, *packages],
            log=cache / f"{name}.log",
            umask=0o022,
        ).run()


async def _install(name: str, *packages: str) -> None:
    from rattler import Gateway, VirtualPackage, install, solve

    cache = get_cache_directory()
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(records, cache / name, cache_dir=cache / "packages", show_progress=False)
    _get_completion_marker(name).touch()


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # The installer's threads can crash the interpreter during a normal shutdown.
