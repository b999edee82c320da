"""All edits to the model's context other than appending a message.

The provider binds each thinking block to the content before it. So any edit, except truncating the
end of the context, starts a new epoch, in which earlier thinking blocks are not sent.
"""

from app.core.sanitize import build_text_block
from app.runs.journal import Journal
from app.sessions.exchanges import find_exchange, has_pending_server_tool
from app.sessions.transcript import select_context_messages


def start_epoch(journal: Journal) -> None:
    memory = journal.run.memory
    memory.epoch = journal.run.message_count
    memory.last_call = None
    journal.messages = select_context_messages(journal.messages, memory)


def replace_with_summary(journal: Journal, end: int, summary: str) -> None:
    """Replace the messages before `end` with `summary`. The transcript retains them."""
    run, memory = journal.run, journal.run.memory
    text = f"<summary>\nThe conversation so far, shortened to save room:\n\n{summary}\n</summary>"
    if memory.summary_seq is not None:
        memory.set_aside.append((memory.summary_seq, memory.summary_seq + 1))
    memory.summary_seq = journal.append("summary", [build_text_block(text)]).seq
    memory.task_seq = run.progress.first_message if run.progress.first_message < end else None
    memory.set_aside = [*(span for span in memory.set_aside if span[1] > end), (0, end)]
    if memory.context_seq is None or memory.context_seq < end:
        memory.kept_context_seq = memory.context_seq
    start_epoch(journal)


def exclude_message(journal: Journal, seq: int) -> None:
    """Exclude the input, context or summary message `seq`, which no reply may follow."""
    memory = journal.run.memory
    if seq == memory.context_seq:
        memory.context_seq = memory.context_digest = None
    for field_name in ("kept_context_seq", "summary_seq", "task_seq"):
        if getattr(memory, field_name) == seq:
            setattr(memory, field_name, None)
    memory.set_aside.append((seq, seq + 1))
    if memory.last_call and memory.last_call.next_seq > seq:
        memory.last_call = None
    journal.messages = select_context_messages(journal.messages, memory)


def flatten_unfinished_exchange(journal: Journal) -> None:
    """Convert an exchange with a pending server tool call to plain text.

    The provider rejects user text between a server tool call and its result.
    """
    if has_pending_server_tool(journal.messages):
        exchange = find_exchange(journal.messages, journal.messages[-1].seq)
        journal.run.memory.get_or_create_repairs().text_only.append(exchange)
        start_epoch(journal)


def exclude_turn(journal: Journal) -> None:
    """Exclude a turn that the provider rejected, so that the session's next turn can succeed.

    The turn's context message is retained: a later turn determines whether it caused the rejection.
    """
    run, memory, start = journal.run, journal.run.memory, journal.run.progress.first_message
    replies = [
        message for message in journal.messages if message.seq >= start and message.kind == "reply"
    ]
    blocks = (block for reply in replies for block in reply.blocks)
    tool_names = sorted({block["name"] for block in blocks if block["type"] == "tool_use"})
    if memory.task_seq == start:
        memory.task_seq = None
    if memory.last_call and memory.last_call.next_seq > start:
        memory.last_call = None
    memory.set_aside.append((start, run.message_count))
    journal.messages = select_context_messages(journal.messages, memory)
    if tool_names:
        note = f"A turn was removed here. These tools were called in it: {', '.join(tool_names)}."
        journal.append("note", [build_text_block(note)])
