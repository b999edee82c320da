"""Finds exchange boundaries in a transcript.

An exchange is a reply, its tool results, and the replies that resume it after a pause or a pending
server tool. The provider rejects a partial exchange.
"""

from collections.abc import Sequence

from app.sessions.transcript import Message

_SERVER_TOOL_USE = b'"server_tool_use"'


def find_exchange_starts(messages: Sequence[Message]) -> list[int]:
    """The indexes of the replies that start an exchange."""
    return _scan_replies(messages)[0]


def has_pending_server_tool(messages: Sequence[Message]) -> bool:
    """Whether the last exchange has a server tool's use and not yet its result."""
    replies = (message for message in reversed(messages) if message.kind == "reply")
    last_reply = next(replies, None)
    could_be_pending = last_reply is not None and b"tool_use" in last_reply.content
    return could_be_pending and bool(_scan_replies(messages)[1])


def find_exchange(messages: Sequence[Message], seq: int) -> tuple[int, int]:
    """Return the half-open `seq` range of the exchange at `seq`, with the input that follows it."""
    starts = [messages[index].seq for index in find_exchange_starts(messages)]
    start = max((start_seq for start_seq in starts if start_seq <= seq), default=0)
    end = min(
        (start_seq for start_seq in starts if start_seq > seq),
        default=max(message.seq for message in messages) + 1,
    )
    return start, end


def _scan_replies(messages: Sequence[Message]) -> tuple[list[int], set[str]]:
    starts: list[int] = []
    pending_ids: set[str] = set()
    for index, message in enumerate(messages):
        if message.kind == "input":
            pending_ids.clear()
        if message.kind != "reply":
            continue
        if not pending_ids and (not index or messages[index - 1].kind != "reply"):
            starts.append(index)
        if pending_ids or _SERVER_TOOL_USE in message.content:
            for block in message.blocks:
                if block["type"] == "server_tool_use":
                    pending_ids.add(block["id"])
                pending_ids.discard(block.get("tool_use_id", ""))
    return starts, pending_ids
