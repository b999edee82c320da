"""The development stack's directories and private files."""

import os
import secrets
import tempfile
from pathlib import Path


def get_data_directory() -> Path:
    """Return the data directory. Each checkout has its own, because schemas may differ."""
    if override := os.environ.get("WARMLOOP_DEV_DIR"):
        return Path(override).expanduser().absolute()
    checkout = Path(__file__).parents[3]
    if (checkout / "pyproject.toml").exists():
        return checkout / ".warmloop"
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "warmloop"


def get_cache_directory() -> Path:
    """Return the directory for downloaded executables."""
    if override := os.environ.get("WARMLOOP_CACHE_DIR"):
        return Path(override).expanduser().absolute()
    if os.geteuid() == 0:
        # Postgres runs as `nobody`, which cannot access root's home. A fixed path in /tmp would let
        # any user plant executables that root then runs.
        return Path("/var/cache/warmloop")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "warmloop"


def write_private_file(path: Path, text: str) -> None:
    """Atomically replace `path` with a file that only its owner can read."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:
        temporary_file.write(text)
    Path(temporary_file.name).replace(path)


def get_or_create_secret(path: Path) -> str:
    """Return the secret stored at `path`, generating it if the file does not exist."""
    if not path.exists():
        write_private_file(path, secrets.token_hex(24))
    return path.read_text().strip()
