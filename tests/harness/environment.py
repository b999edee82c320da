"""The environment of the processes under test."""

import os
import secrets

ADMIN_KEY = secrets.token_hex(24)
PUBLIC_URL = "http://127.0.0.1:8000"  # Never connected to: tests replace it with the API's URL.
CONFIG_VARIABLE_PREFIXES = ("ANTHROPIC_", "AWS_", "OTEL_", "WARMLOOP_")

_DEFAULTS = {
    "admin_key": ADMIN_KEY,
    "secret_key": secrets.token_hex(24),
    "public_url": PUBLIC_URL,
    "allowed_private_hosts": "127.0.0.1",
    "shutdown_grace_seconds": 2,
}


def build_clean_environment():
    """Return `os.environ` without variables that configure the service, a provider or a proxy."""

    def is_allowed(name):
        if name == "WARMLOOP_CACHE_DIR":  # Only locates the Postgres and Valkey binaries.
            return True
        return not (name.startswith(CONFIG_VARIABLE_PREFIXES) or name.lower().endswith("_proxy"))

    inherited = {name: value for name, value in os.environ.items() if is_allowed(name)}
    return inherited | {"AWS_EC2_METADATA_DISABLED": "true"}


def build_process_environment(settings):
    """Return the environment variables of a service process with `settings`.

    The key `lease_seconds` sets WARMLOOP_LEASE_SECONDS, an uppercase key is used unchanged, and a
    value of None unsets the variable.
    """
    env = build_clean_environment() | {"PYTHONUNBUFFERED": "1"}
    for name, value in (_DEFAULTS | settings).items():
        variable = name if name.isupper() else f"WARMLOOP_{name.upper()}"
        if value is None:
            env.pop(variable, None)
        else:
            env[variable] = str(value)
    return env
