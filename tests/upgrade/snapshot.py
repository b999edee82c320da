"""The files that `regenerate` writes and the upgrade test loads.

`database.sql` is a dump of the release's database. `clients.json` is what the release's clients
and provider hold: credentials, ids, API responses, and each session's last request to the model.
"""

import json
import re
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

from app.cli.dev.binaries import get_binary_path
from tests.harness.records import parse_json

DATABASE_FILE = Path(__file__).parent / "data/database.sql"
CLIENTS_FILE = Path(__file__).parent / "data/clients.json"

SETTINGS = {"admin_key": "upgrade-test-admin-key", "secret_key": "upgrade-test-secret-key-" * 2}
TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|\+00:00)")

# Between the release's last write and the upgrade: longer than a lease, shorter than a cache TTL.
_DOWNTIME = timedelta(seconds=30)
_UNIX_TIME = re.compile(r'("(?:sent_at|warm_until)": ?)([\d.]+)')

# The ledger keeps its dates, because its rollups are aligned to hours and days.
_TIMESTAMP_COLUMNS = """
SELECT table_name, column_name FROM information_schema.columns
WHERE table_schema = 'public' AND data_type = 'timestamp with time zone'
  AND table_name NOT IN ('calls', 'prices') AND table_name NOT LIKE '%rollup%'
"""


def get_origins(stack, mcp_server):
    """Return the address of each loopback server, by the placeholder that the files have for it."""
    urls = {"provider": stack.simulator.url, "tools": stack.tools.url, "mcp": mcp_server.url}
    return {f"{name}.invalid": url.removeprefix("http://") for name, url in urls.items()}


def save_snapshot(stack, origins, clients):
    stack.sql("UPDATE workers SET host = 'worker.invalid'")
    command = [
        get_binary_path("pg_dump"),
        "--no-owner",
        "--restrict-key=upgrade",
        stack.database_url,
    ]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    dump = re.sub(r"^(--.*)?\n", "", dump, flags=re.MULTILINE)
    placeholders = {origin: placeholder for placeholder, origin in origins.items()}
    DATABASE_FILE.write_text(_replace_all(dump, placeholders))
    CLIENTS_FILE.write_text(_replace_all(_format_clients(clients), placeholders))


def load_snapshot(stack, origins):
    """Replace the stack's database with the release's, and return the content of `clients.json`."""
    stack.sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    dump = _replace_all(DATABASE_FILE.read_text(), origins)
    command = [get_binary_path("psql"), "--no-psqlrc", "--set=ON_ERROR_STOP=1", stack.database_url]
    subprocess.run(command, input=dump.encode(), check=True, stdout=subprocess.DEVNULL)
    clients = parse_json(_replace_all(CLIENTS_FILE.read_text(), origins))
    age = datetime.now(UTC) - datetime.fromisoformat(clients.stopped_at)
    _shift_times(stack, age - _DOWNTIME)
    return clients


def _shift_times(stack, offset):
    """Add `offset` to the times in schema 0001, so that no deadline passes as the files age."""
    updates = [
        f"UPDATE {table} SET {column} = {column} + interval '{offset.total_seconds()} seconds'"
        for table, column in (row.values() for row in stack.sql(_TIMESTAMP_COLUMNS))
    ]
    updates.append("UPDATE spend SET month = date_trunc('month', now() AT TIME ZONE 'UTC')")
    stack.sql(";".join(updates))

    def shift_timestamp(match):
        return (datetime.fromisoformat(match[0]) + offset).isoformat()

    def shift_unix_time(match):
        return f"{match[1]}{float(match[2]) + offset.total_seconds()}"

    for run in stack.sql("SELECT id, progress::text FROM runs WHERE finished_at IS NULL"):
        progress = TIMESTAMP.sub(shift_timestamp, run.progress)
        stack.sql("UPDATE runs SET progress = %s WHERE id = %s", [progress, run.id])
    for session in stack.sql("SELECT pk, memory::text FROM sessions"):
        memory = _UNIX_TIME.sub(shift_unix_time, session.memory)
        stack.sql("UPDATE sessions SET memory = %s WHERE pk = %s", [memory, session.pk])


def _replace_all(text, replacements):
    for old, new in replacements.items():
        text = re.sub(rf"{re.escape(old)}\b", new, text)
    return text


def _format_clients(clients):
    """Return JSON with one line for each entry of each section."""

    def format_section(section):
        if not isinstance(section, dict):
            return json.dumps(section)
        lines = (f"    {json.dumps(key)}: {json.dumps(value)}" for key, value in section.items())
        return "{\n" + ",\n".join(lines) + "\n  }"

    sections = (f'  "{name}": {format_section(section)}' for name, section in clients.items())
    return "{\n" + ",\n".join(sections) + "\n}\n"
