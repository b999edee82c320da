"""A peer's Python environment, built from its lock file on first use."""

import hashlib
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from app.cli.dev import conda
from app.cli.dev.paths import get_cache_directory

_install_lock = threading.Lock()  # A benchmark may start several instances of a peer concurrently.


@dataclass(frozen=True)
class Environment:
    name: str
    package: str
    python: str | None = None
    """A Python version to install from conda-forge. Defaults to Warmloop's interpreter."""

    @property
    def version(self) -> str:
        pins = self._lock_file.read_text().split()
        return next(pin for pin in pins if pin.startswith(f"{self.package}=="))

    def ensure_interpreter(self) -> Path:
        base = self._get_base_interpreter()
        digest = hashlib.sha256(self._lock_file.read_bytes() + bytes(base)).hexdigest()
        directory = get_cache_directory() / "peers" / f"{self.name}-{digest[:12]}"
        python = directory / "bin" / "python"
        completion_marker = directory / ".complete"
        with _install_lock:
            if not completion_marker.exists():
                print(f"Installing {self.version} into {directory}", file=sys.stderr)
                _run_uv("venv", "--clear", "--no-project", "--python", base, directory)
                _run_uv("pip", "sync", "--compile-bytecode", "--python", python, self._lock_file)
                completion_marker.touch()
        return python

    @property
    def _lock_file(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.lock")

    def _get_base_interpreter(self) -> Path:
        if self.python is None:
            return Path(sys.executable).resolve()
        return conda.installed(f"python-{self.python}", f"python {self.python}.*") / "bin/python"


def _run_uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)
