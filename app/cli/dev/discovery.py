"""Discover a running `warmloop dev`, so that other commands need no `--url` or `--key`."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from app.cli.dev.paths import get_data_directory

DEMO_TENANT = "demo"


@contextmanager
def publish_url(directory: Path, url: str) -> Iterator[None]:
    """Write `url` to a file and lock it. The lock shows that this process still serves `url`."""
    with (directory / "url").open("w") as file:
        print(url, file=file, flush=True)
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def find_running_stack(url: str | None) -> tuple[str, str] | None:
    """Return the URL and admin key of the stack at `url`, or of any stack if `url` is None.

    A simulated stack takes precedence over a real one.
    """
    for url_file in sorted(get_data_directory().glob("*/url"), reverse=True):
        with suppress(OSError):
            stack_url = url_file.read_text().strip()
            is_match = url in (None, stack_url, stack_url.replace("127.0.0.1", "localhost"))
            if is_match and _is_locked(url_file):
                return stack_url, url_file.with_name("admin-key").read_text().strip()
    return None


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
