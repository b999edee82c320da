"""Format the message that `warmloop dev` prints when the stack is ready."""

import json
import os
import shlex
import shutil
import sys
from pathlib import Path

from app.cli.dev.discovery import DEMO_TENANT
from app.cli.dev.modes import Mode
from app.cli.dev.paths import get_data_directory

_FIRST_RUN = {"agent": "assistant", "input": "What date is next Tuesday?", "stream": True}


def format_banner(*, mode: Mode, url: str, admin_key: str, demo_key: str, directory: Path) -> str:
    if os.environ.get("WARMLOOP_ADMIN_KEY"):
        admin_key = "$WARMLOOP_ADMIN_KEY"
    return f"""
Warmloop is ready. {_describe_provider(mode)}

  Console     {url}/console  (sign in with either key)
  API         {url}
  Docs        {url}/docs
  Admin key   {admin_key}
  Tenant key  {demo_key}  (tenant "{DEMO_TENANT}")
  Data, logs  {directory}

In another terminal, watch four tenants share a small simulated quota, for free:

  {_format_demo_command(url)}

Stream a first run:

  curl -N {url}/v1/runs \\
    -H 'Authorization: Bearer {demo_key}' \\
    -H 'Content-Type: application/json' \\
    -d '{json.dumps(_FIRST_RUN)}'

For the manual's examples:

  export URL={url} KEY={demo_key} ADMIN_KEY={admin_key}

Press Ctrl-C to stop."""


def _format_demo_command(url: str) -> str:
    """Return the demo command for another terminal. It discovers a generated admin key itself."""
    program = Path(sys.executable).with_name("warmloop")
    if shutil.which("warmloop") == str(program):
        program = Path(program.name)
    elif program.is_relative_to(Path.cwd()):
        program = program.relative_to(Path.cwd())
    command = f"{shlex.quote(str(program))} demo"
    if os.environ.get("WARMLOOP_ADMIN_KEY"):
        return f"{command} --url {url} --key $WARMLOOP_ADMIN_KEY"
    if os.environ.get("WARMLOOP_DEV_DIR"):
        return f"WARMLOOP_DEV_DIR={shlex.quote(str(get_data_directory()))} {command}"
    return command


def _describe_provider(mode: Mode) -> str:
    if mode is Mode.REAL:
        return "Agents run on Claude, and every call is billed to your ANTHROPIC_API_KEY."
    simulate_hint = " and leave out --simulate" if os.environ.get("ANTHROPIC_API_KEY") else ""
    return (
        "Agents run on the SIMULATOR: replies are synthetic, and nothing is billed.\n"
        f"To use Claude, set ANTHROPIC_API_KEY{simulate_hint}."
    )
