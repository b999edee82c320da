"""A session's messages, and the selection of those that are sent as context."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel
from pydantic_core import from_json, to_json

from app.billing.tokens import TokenCounts
from app.core.db import Database
from app.core.sanitize import Block, build_text_block
from app.providers.cache_control import CacheBreakpoints
from app.providers.reply import Container
from app.providers.token_estimates import ContentSize
from app.sessions import media
from app.sessions.repairs import Repairs

MessageKind = Literal["context", "input", "reply", "results", "note", "summary"]

THINKING_BLOCK_TYPES = ("thinking", "redacted_thinking")


@dataclass(frozen=True, slots=True)
class Message:
    """A transcript message. Its blocks stay serialized, so that a step encodes only new content."""

    seq: int
    kind: MessageKind
    content: bytes
    size: ContentSize
    unterminated_json: memoryview = field(compare=False)
    """`content` without the list's brackets and without the last block's closing brace."""

    @classmethod
    def from_content(cls, seq: int, kind: MessageKind, content: bytes) -> Message:
        return cls(seq, kind, content, ContentSize.from_content(content), memoryview(content)[1:-2])

    @property
    def blocks(self) -> list[Block]:
        blocks: list[Block] = from_json(self.content)
        return blocks


class LastCall(BaseModel):
    """The route, cache state and token counts of the session's last call that got a reply."""

    route: tuple[str, str]
    next_seq: int
    """The `seq` of the first message after the call's prompt."""
    reply_id: str | None
    tokens: TokenCounts
    shared_tokens: int
    markers: CacheBreakpoints
    sent_at: float
    warm_until: float

    @property
    def is_warm(self) -> bool:
        return self.warm_until > time.time()

    @property
    def cached_tokens(self) -> int:
        return self.tokens.cache_read + self.tokens.cache_write


class SessionState(BaseModel):
    """The state that a session persists between runs, in addition to its messages."""

    epoch: int = 0
    """The first message of the current epoch. Thinking from before it is not sent."""
    set_aside: list[tuple[int, int]] = []
    """Half-open `seq` ranges of the messages that are excluded from the context."""
    context_seq: int | None = None
    context_digest: str | None = None
    kept_context_seq: int | None = None
    """The latest context message at the time that its range was excluded."""
    summary_seq: int | None = None
    task_seq: int | None = None
    """The input of a run that was compacted while in progress. It is sent verbatim."""
    route: tuple[str, str] | None = None
    """The account and model of the last reply."""
    last_call: LastCall | None = None
    """None if the context has been edited since that call."""
    is_named: bool = False
    """Whether the client supplied the session id on the latest run, so another run may follow."""
    repairs: Repairs | None = None
    container: Container | None = None
    mcp_link_ids: dict[str, str] = {}
    """By tool name, the id of the last session opened with each MCP server."""

    def get_or_create_repairs(self) -> Repairs:
        self.repairs = self.repairs or Repairs()
        return self.repairs

    @property
    def is_new_epoch(self) -> bool:
        return self.epoch > 0 and self.last_call is None

    @property
    def pinned_seqs(self) -> list[int]:
        """The `seq`s that stay in the context even if they are in an excluded range."""
        return [
            seq
            for seq in (self.kept_context_seq, self.summary_seq, self.task_seq)
            if seq is not None
        ]

    @property
    def start_seq(self) -> int:
        """The `seq` before which only pinned messages are in the context."""
        return max((end for start, end in self.set_aside if start == 0), default=0)

    def record_refresh(self, warm_until: float) -> None:
        if self.last_call:
            self.last_call.warm_until = max(self.last_call.warm_until, warm_until)

    def is_in_context(self, seq: int) -> bool:
        return (
            not any(start <= seq < end for start, end in self.set_aside) or seq in self.pinned_seqs
        )


def build_context_blocks(text: str) -> list[Block]:
    return [build_text_block(f"<context>\n{text}\n</context>")]


def select_context_messages(messages: Iterable[Message], memory: SessionState) -> list[Message]:
    """Return the messages to send, in order, with repairs applied and old thinking removed."""
    selected = []
    for message in messages:
        if not memory.is_in_context(message.seq):
            continue
        repairs = memory.repairs if memory.repairs and memory.repairs.affects(message.seq) else None
        if repairs or (message.kind == "reply" and message.seq < memory.epoch):
            blocks = [
                block for block in message.blocks if block["type"] not in THINKING_BLOCK_TYPES
            ]
            if repairs:
                blocks = repairs.apply(message.seq, blocks)
            if not blocks:
                continue
            message = Message.from_content(message.seq, message.kind, to_json(blocks))
        selected.append(message)
    # A summary is stored last, but is sent in the position of the messages that it replaces.
    sort_overrides = {memory.summary_seq: -1}
    if memory.kept_context_seq is not None and memory.kept_context_seq < memory.start_seq:
        sort_overrides[memory.kept_context_seq] = -2
    selected.sort(key=lambda message: sort_overrides.get(message.seq, message.seq))
    return _move_results_forward(selected)


def _move_results_forward(messages: list[Message]) -> list[Message]:
    """Move tool results to the start of their turn. A stored context may precede them."""
    for index in range(1, len(messages)):
        if messages[index].kind == "results" and messages[index - 1].kind == "context":
            messages[index - 1], messages[index] = messages[index], messages[index - 1]
    return messages


def has_thinking(messages: Sequence[Message]) -> bool:
    replies = (message for message in messages if message.kind == "reply")
    return any(block["type"] in THINKING_BLOCK_TYPES for reply in replies for block in reply.blocks)


_SELECT_CONTEXT_MESSAGES = """
SELECT seq, kind, content FROM messages
WHERE session_pk = %(session)s
  AND (seq >= %(start)s AND NOT seq <@ %(excluded)s::text::int4multirange OR seq = ANY(%(pinned)s))
ORDER BY seq
"""


async def load_context(db: Database, session_pk: int, memory: SessionState) -> list[Message]:
    params = {"session": session_pk, "start": memory.start_seq, "pinned": memory.pinned_seqs}
    params["excluded"] = "{" + ",".join(f"[{start},{end})" for start, end in memory.set_aside) + "}"
    rows = await db.fetch(_SELECT_CONTEXT_MESSAGES, params)
    stored = {row["seq"]: row["content"].encode() for row in rows}
    media_seqs = [row["seq"] for row in rows if row["kind"] in media.KINDS_WITH_MEDIA]
    restored = await media.restore_files(db, session_pk, [stored[seq] for seq in media_seqs])
    stored.update(zip(media_seqs, restored, strict=True))
    return select_context_messages(
        (Message.from_content(row["seq"], row["kind"], stored[row["seq"]]) for row in rows), memory
    )


async def load_refresh_state(db: Database, session_pk: int, memory: SessionState) -> None:
    """Update `memory` with the cache refreshes that any worker made while the run waited."""
    sql = "SELECT refreshed_until FROM sessions WHERE pk = %(session)s"
    for session in await db.fetch(sql, {"session": session_pk}):
        memory.record_refresh(session["refreshed_until"])
