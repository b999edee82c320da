"""Resolves the secret placeholders in the headers of an HTTP or MCP request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from app.backend import Backend
from app.core.sanitize import clean_text
from app.tools.redaction import redact_secrets
from app.tools.result import ToolResult, build_error_result
from app.tools.secrets import get_secret_value
from app.tools.templates import expand_header

_MAX_SECRET_BYTES = 65_536
SECRET_PLACEHOLDER = re.compile(r"\{(secret|tenant_secret)\.([A-Za-z0-9][A-Za-z0-9._-]*)\}")


class ToolPreconditionError(Exception):
    """A precondition failed, so the tool was not called. The message is sent to the model."""


@dataclass
class Credentials:
    headers: dict[str, str] = field(default_factory=dict)
    secrets: list[str] = field(default_factory=list)
    """The values in `headers` that must not reach the model."""

    def add_bearer(self, token: str) -> None:
        other_headers = {
            name: value for name, value in self.headers.items() if name.lower() != "authorization"
        }
        self.headers = other_headers | {"Authorization": f"Bearer {token}"}
        self.secrets.append(token)

    def redact(self, result: ToolResult) -> ToolResult:
        output = redact_secrets(result.output, self.secrets, self.headers)
        return result.model_copy(update={"output": output})


async def resolve_header_secrets(
    backend: Backend,
    headers: Mapping[str, str],
    owner: str,
    tenant_id: str,
    values: Mapping[str, Any] | None = None,
) -> Credentials:
    """Replace the placeholders in `headers` with secrets and `values`.

    `{secret.X}` is a secret of `owner`, so a tenant's agent cannot read one of the operator's.
    """
    secrets = {}
    total_size = 0
    for kind, name in SECRET_PLACEHOLDER.findall(" ".join(headers.values())):
        secret_owner = owner if kind == "secret" else tenant_id
        value = await get_secret_value(backend, secret_owner, name)
        if value is None:
            raise ToolPreconditionError(f"the secret {name!r} is not set")
        total_size += len(value)
        if total_size > _MAX_SECRET_BYTES:
            raise ToolPreconditionError(
                f"its headers hold over {_MAX_SECRET_BYTES:,} bytes of secrets"
            )
        secrets[f"{kind}.{name}"] = value
    resolved_headers = {
        name: expand_header(name, template, values or {}, secrets)
        for name, template in headers.items()
    }
    return Credentials(resolved_headers, list(secrets.values()))


def describe_error(error: Exception, credentials: Credentials) -> str:
    """Return the message of `error`, redacted and truncated: a server may echo its request."""
    return clean_text(credentials.redact(build_error_result(str(error))).output[:500])
