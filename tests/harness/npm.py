"""Real clients and servers from npm, installed once into the cache directory."""

import fcntl
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

from app.cli.dev import conda
from app.cli.dev.paths import get_cache_directory

NODE_VERSION = (Path(__file__).parents[2] / ".node-version").read_text().strip()


@cache
def find_node():
    """Return the Node.js of `.node-version`: the one on PATH, or else conda-forge's."""
    if (node := shutil.which("node")) and shutil.which("npm", path=Path(node).parent):
        version = subprocess.run([node, "--version"], capture_output=True, text=True).stdout
        if version.startswith(f"v{NODE_VERSION}."):
            return Path(node)
    return conda.installed(f"node-{NODE_VERSION}", f"nodejs {NODE_VERSION}.*") / "bin/node"


def install_npm_package(package, version):
    """Install `package` at `version` unless it is cached, and return its directory."""
    directory = get_cache_directory() / f"{package.lstrip('@').replace('/', '-')}-{version}"
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (marker_file := directory / ".complete").exists():
            options = ["--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund"]
            env = os.environ | {"PATH": f"{find_node().parent}{os.pathsep}{os.environ['PATH']}"}
            command = ["npm", "install", *options, f"{package}@{version}"]
            subprocess.run(command, env=env, check=True)
            marker_file.touch()
    return directory / "node_modules" / package
