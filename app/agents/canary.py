"""The two secrets embedded in every prompt, and the filters that keep them out of replies.

The canary is per agent version: a reply that contains it is leaking the instructions. The salt is
per tenant and prevents other tenants from probing its cached prefix. It is only redacted.
"""

import re
from dataclasses import dataclass

from app.core.errors import RunFailed


class InstructionsLeaked(RunFailed):
    def __init__(self) -> None:
        message = "The model began to repeat its instructions, so the reply was stopped."
        super().__init__("instructions_leaked", message)


@dataclass(frozen=True, slots=True)
class PromptSecrets:
    canary: str
    salt: str

    def redact(self, text: str) -> str:
        return re.sub(f"{self.canary}|{self.salt}", "", text, flags=re.IGNORECASE)

    def filter_secrets(self, text: str) -> str:
        """Return `text` without the salt. Raise `InstructionsLeaked` if it contains the canary."""
        lowercase_text = text.lower()
        if self.canary in lowercase_text:
            raise InstructionsLeaked
        return self.filter_secrets(self.redact(text)) if self.salt in lowercase_text else text


class StreamingSecretFilter:
    """Filters streamed text, buffering any suffix that could be the start of a secret."""

    __slots__ = ("_buffer", "_secrets")

    def __init__(self, secrets: PromptSecrets) -> None:
        self._secrets = secrets
        self._buffer = ""

    def feed(self, chunk: str) -> str:
        text = self._buffer + chunk
        if "z" not in text and "Z" not in text:  # Each secret has one "z": its first character.
            return text
        text = self._secrets.filter_secrets(text)
        start = max(text.rfind("z"), text.rfind("Z"))
        suffix = text[start:].lower()
        is_partial_secret = self._secrets.canary.startswith(
            suffix
        ) or self._secrets.salt.startswith(suffix)
        split_index = start if start >= 0 and is_partial_secret else len(text)
        self._buffer = text[split_index:]
        return text[:split_index]

    def flush(self) -> str:
        buffered = self._buffer
        self._buffer = ""
        return buffered
