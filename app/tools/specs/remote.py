"""The fields that HTTP and MCP tools share: headers, secrets and the user's OAuth connection."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from app.core.schemas import Slug
from app.tools.credentials import SECRET_PLACEHOLDER
from app.tools.specs.base import Tool
from app.tools.templates import MAX_HEADER_BYTES

_RESERVED_HEADERS = re.compile(
    r"warmloop-.*|host|content-length|transfer-encoding|connection|idempotency-key", re.IGNORECASE
)


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not re.fullmatch(r"[A-Za-z0-9_-]+", name) or _RESERVED_HEADERS.fullmatch(name):
            raise ValueError(f"a tool cannot set the header {name!r}")
        if not (value.isascii() and value.isprintable()):
            raise ValueError(f"{name} must be printable ASCII")
        if len(value) > MAX_HEADER_BYTES:
            raise ValueError(f"{name} is over {MAX_HEADER_BYTES:,} bytes")
        if name.lower() == "authorization" and not SECRET_PLACEHOLDER.search(value):
            raise ValueError(f"{name} would be stored in plaintext; use {{secret.NAME}}")
    return headers


def find_header_placeholders(headers: Mapping[str, str]) -> set[str]:
    """Return the names in braces, except secrets and names with a hyphen, which may be GUIDs."""
    return set(re.findall(r"\{([\w.]+)\}", SECRET_PLACEHOLDER.sub("", " ".join(headers.values()))))


Headers = Annotated[dict[str, str], AfterValidator(_check_headers), Field(max_length=50)]


class RemoteTool(Tool):
    headers: Headers = Field(default_factory=dict, examples=[{"X-Api-Key": "{secret.shop}"}])
    """`{secret.NAME}` is a secret of the agent's owner. `{tenant_secret.NAME}` is a secret of the
    run's tenant."""
    connection: Slug | None = Field(None, examples=[None])
    """An OAuth provider of the tenant. The user's token is sent as `Authorization: Bearer`."""
    timeout_seconds: float = Field(60, gt=0, le=3600)
    max_result_bytes: int = Field(200_000, ge=100, le=2_000_000)
    """Longer text is truncated, with a note for the model."""
