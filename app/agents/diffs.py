"""Unified diffs, in bounded time."""

import difflib
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import yaml

_MAX_STEPS = 5_000_000


def format_prompt(spec: dict[str, Any]) -> str:
    return str(spec["text"])


def format_agent(spec: dict[str, Any]) -> str:
    return yaml.safe_dump(spec, sort_keys=False, allow_unicode=True)


def diff_specs(
    format_spec: Callable[[dict[str, Any]], str],
    old: dict[str, Any] | None,
    new: dict[str, Any],
    old_name: str,
    new_name: str,
) -> str:
    before, after = (format_spec(spec).splitlines() if spec else [] for spec in (old, new))
    return build_unified_diff(before, after, old_name, new_name)


def build_unified_diff(before: list[str], after: list[str], old_name: str, new_name: str) -> str:
    """Return a unified diff, or a full replacement if diffing would exceed `_MAX_STEPS`."""
    if before == after:
        return ""
    if _estimate_steps(before, after) <= _MAX_STEPS:
        lines = list(difflib.unified_diff(before, after, old_name, new_name, lineterm=""))
    else:
        lines = [f"--- {old_name}", f"+++ {new_name}", f"@@ -1,{len(before)} +1,{len(after)} @@"]
        lines += [f"-{line}" for line in before] + [f"+{line}" for line in after]
    return "".join(f"{line}\n" for line in lines)


def _estimate_steps(before: list[str], after: list[str]) -> int:
    """Per matching block, difflib may visit every pair of equal lines, except frequent lines."""
    counts = Counter(after)
    frequency_threshold = len(after) // 100 + 1
    pair_count = sum(counts[line] if counts[line] <= frequency_threshold else 1 for line in before)
    block_count = 1 + (Counter(pairwise(before)) - Counter(pairwise(after))).total()
    return block_count * pair_count
