"""Seed a development stack through its admin API."""

from pathlib import Path
from typing import get_args

from app.auth.caller import Scope
from app.cli.client import ApiClient
from app.cli.dev.discovery import DEMO_TENANT
from app.cli.dev.paths import write_private_file
from app.cli.errors import CommandError

SIMULATOR_ACCOUNT = "simulator"


def can_get(service: ApiClient, path: str) -> bool:
    try:
        service.get(path)
    except CommandError:
        return False
    return True


def save_simulator_account(service: ApiClient, url: str) -> None:
    account = {"kind": "anthropic", "api_key": "simulated", "base_url": url}
    service.send("PUT", f"/v1/admin/accounts/{SIMULATOR_ACCOUNT}", account)


def get_or_create_demo_key(service: ApiClient, key_file: Path) -> str:
    """Return the key in `key_file` if it is still valid. Otherwise create and store a new one."""
    if key_file.exists():
        key = key_file.read_text().strip()
        if can_get(service.with_key(key), "/v1/me"):
            return key
    tenant_path = f"/v1/admin/tenants/{DEMO_TENANT}"
    service.send("PUT", tenant_path, {})
    key = str(service.send("POST", f"{tenant_path}/keys", {"scopes": get_args(Scope)})["key"])
    write_private_file(key_file, key)
    return key
