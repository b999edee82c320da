"""Initialization of API and worker processes."""

import gc
import os
import resource
from contextlib import suppress

from app.core.migrations import require_current_schema
from app.core.redis_client import reject_cluster_mode
from app.core.settings import Settings, load_settings
from app.providers.accounts.bootstrap import read_environment_account
from app.telemetry import logs, traces


def initialize_process(role: str = "api") -> Settings:
    """Load the settings and check Postgres and Redis. Raises `StartupError` on misconfiguration."""
    settings = load_settings(Settings)
    read_environment_account()
    # The SDK would send these headers, which may contain a credential, to every account's endpoint.
    os.environ.pop("ANTHROPIC_CUSTOM_HEADERS", None)
    logs.configure(settings.log_level, settings.log_format)
    traces.configure(f"warmloop-{role}")
    require_current_schema(settings.database_url)
    reject_cluster_mode(settings.redis_url)
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # Each stream uses a socket, and the usual soft limit is 1,024.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    return settings


def tune_garbage_collector() -> None:
    """Exclude objects created at startup from garbage collection, and collect less often."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
