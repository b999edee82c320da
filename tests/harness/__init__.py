"""Real processes for tests, benchmarks and chaos runs. Start with `Stack` and `TenantEnv`."""

from tests.harness.api import Api, ApiError, create_http_client, generate_unique_id
from tests.harness.databases import Databases
from tests.harness.service import Service, list_remaining_processes
from tests.harness.stack import Stack
from tests.harness.tenant_env import MODEL, TenantEnv
from tests.harness.tools import ToolServer
from tests.harness.waiting import wait_until

__all__ = [
    "MODEL",
    "Api",
    "ApiError",
    "Databases",
    "Service",
    "Stack",
    "TenantEnv",
    "ToolServer",
    "create_http_client",
    "generate_unique_id",
    "list_remaining_processes",
    "wait_until",
]
