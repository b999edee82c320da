"""Time-ordered ids, so that index inserts are appends and lists can be paginated by id."""

import re
import secrets
import time
from datetime import datetime
from secrets import token_hex

OPERATOR = ""
"""The owner id of resources that all tenants share. No tenant has this id."""


def generate_id(prefix: str) -> str:
    return f"{prefix}_{time.time_ns() // 1000:014x}{secrets.token_hex(7)}"


def has_id_format(prefix: str, text: str) -> bool:
    return bool(re.fullmatch(f"{prefix}_[0-9a-f]{{28}}", text))


def build_id_lower_bound(prefix: str, at: datetime) -> str:
    """Return a bound that sorts after all ids created before `at`, and before all others."""
    return f"{prefix}_{round(at.timestamp() * 1e6):014x}"


def generate_secret() -> str:
    # Few words end in z, so the streaming secret filter rarely buffers a partial match.
    return f"zq{token_hex(10)}"
