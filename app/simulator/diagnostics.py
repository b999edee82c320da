"""Cache diagnostics: find where a request diverges from its `previous_message_id`."""

from dataclasses import dataclass

from cachetools import LRUCache

from app.simulator.prompt import Prompt
from app.simulator.request import Request
from app.simulator.wire import Json

# Bytes kept of each prefix digest: enough to distinguish requests, and small enough to store
# thousands.
DIGEST_BYTES = 4
SECTIONS = ("tools", "system", "messages")


@dataclass(frozen=True, slots=True)
class Fingerprint:
    model: str
    options: str
    digests: bytes
    sections: bytes
    tokens: int


class Diagnostics:
    def __init__(self) -> None:
        self._fingerprints: LRUCache[tuple[str, str], Fingerprint] = LRUCache(20_000)

    def build_report(
        self, scope: str, message_id: str, request: Request, prompt: Prompt
    ) -> Json | None:
        """Return a reply's `diagnostics`. Only requests that set `diagnostics` are stored."""
        if request.params.diagnostics is None:
            return None
        current = Fingerprint(
            model=request.model.id,
            options=prompt.options,
            digests=b"".join(prefix.digest[:DIGEST_BYTES] for prefix in prompt.prefixes),
            sections=bytes(SECTIONS.index(prefix.section) for prefix in prompt.prefixes),
            tokens=prompt.prefixes[-1].tokens if prompt.prefixes else 0,
        )
        self._fingerprints[scope, message_id] = current
        previous_id = request.params.diagnostics.previous_message_id
        if previous_id is None:
            return None
        reason = _find_miss_reason(self._fingerprints.get((scope, previous_id)), current, prompt)
        return {"cache_miss_reason": reason} if reason else None


def _find_miss_reason(old: Fingerprint | None, new: Fingerprint, prompt: Prompt) -> Json | None:
    if old is None:
        return {"type": "previous_message_not_found"}
    if new.digests.startswith(old.digests) or old.digests.startswith(new.digests):
        return None
    if old.model != new.model:
        return {"type": "model_changed", "cache_missed_input_tokens": old.tokens}
    pairs = zip(old.digests, new.digests, strict=False)
    first_difference = (
        next(offset for offset, (old_byte, new_byte) in enumerate(pairs) if old_byte != new_byte)
        // DIGEST_BYTES
    )
    section = SECTIONS[min(old.sections[first_difference], new.sections[first_difference])]
    if section == "messages" and old.options != new.options:
        return {"type": "unavailable"}
    shared_tokens = prompt.prefixes[first_difference - 1].tokens if first_difference else 0
    return {"type": f"{section}_changed", "cache_missed_input_tokens": old.tokens - shared_tokens}
