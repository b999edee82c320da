"""The client of the decoder processes, which start on the first image or PDF."""

import json
from typing import Any

from app.core.isolation.pool import ProcessPool
from app.media.errors import MediaError

TIMEOUT_SECONDS = 20.0

_pool = ProcessPool("app.media.decoder")


async def run_decoder(
    operation: str, data: bytes, tenant_id: str | None, **options: int
) -> tuple[dict[str, Any], bytes]:
    """Raises `MediaError`. A tenant uses one process at a time, so it cannot delay others."""
    request = {"operation": operation, "options": options, "timeout": TIMEOUT_SECONDS}
    header_json, payload = await _pool.exchange(tenant_id, (json.dumps(request).encode(), data))
    header = json.loads(header_json)
    if "error" in header:
        raise MediaError(header["error"])
    return header, payload
