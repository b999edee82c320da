"""Print a run's events: the agent's text to stdout, and everything else to stderr."""

import json
import sys
import termios
import time
from contextlib import ExitStack
from typing import Self

import click

from app.cli.client import ApiClient, Json
from app.cli.errors import ApiResponseError, ServiceUnreachableError
from app.cli.output import (
    format_dollars,
    format_single_line,
    print_status,
    sanitize_text,
    show_spinner,
)
from app.cli.run_stream import DISCONNECTED, Event
from app.core.formatting import describe_stall, format_duration, format_json, format_percent
from app.runs.events import types as events

_PREVIEW_LENGTH = 79
# After any other stop reason, the reply may still fail output schema validation.
_INTERMEDIATE_STOP_REASONS = ("tool_use", "pause_turn", "compaction")


class EventPrinter:
    """Unless `stream_text` is true, buffers each reply until it can no longer be discarded."""

    def __init__(self, service: ApiClient, *, as_json: bool, stream_text: bool) -> None:
        self._service = service
        self._as_json = as_json
        self._stream_text = stream_text
        self._reply_chunks: list[str] = []
        self._is_mid_line = False
        self._spinner = ExitStack()
        self._stall_description: str | None = None
        self._stall_ends_at = 0.0
        self._is_connected = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spinner.close()
        self._end_line()

    def print_event(self, event: Event) -> None:
        data = event.data
        self._spinner.close()
        if self._as_json and event.name != DISCONNECTED:
            click.echo(json.dumps({"id": event.id, "event": event.name, "data": data}))
        match parsed_event := event.parse():
            case events.TextDelta() if not self._as_json:
                self._reply_chunks.append(parsed_event.text)
                if self._stream_text:
                    self._write(parsed_event.text)
            case events.StepCompleted():
                self._end_line()
                if parsed_event.stop_reason in _INTERMEDIATE_STOP_REASONS:
                    self._flush_reply()
            case events.StepStarted():
                self._discard_reply("it does not fit the output schema")
            case events.StepDiscarded():
                self._discard_reply(parsed_event.reason or "no reason given")
            case events.ToolCalled():
                self._flush_reply()
                input_json = json.dumps(parsed_event.input, ensure_ascii=False)
                self._print_status(
                    format_single_line(f"> {parsed_event.name} {input_json}", _PREVIEW_LENGTH)
                )
            case events.ToolCompleted():
                result_text = ("failed: " if parsed_event.is_error else "") + parsed_event.output
                self._print_status(
                    format_single_line(f"< {parsed_event.name} {result_text}", _PREVIEW_LENGTH)
                )
            case events.RunStalled():
                self._start_stall(parsed_event)
            case events.RunResumed() if self._stall_description:
                self._print_status(
                    f"Waited {format_duration(parsed_event.waited_ms)} "
                    f"for {self._stall_description}."
                )
                self._stall_description = None
            case events.ApprovalRequested():
                self._prompt_for_approval(parsed_event)
            case events.ToolRequested():
                route = f"POST /v1/runs/{parsed_event.run_id}/tool-results"
                self._print_status(
                    f"Waiting for a client's result of {parsed_event.tool_use_id}: {route}",
                    "yellow",
                )
            case events.ConnectionRequired():
                self._print_status(
                    f"Connect {parsed_event.provider} to continue: {parsed_event.url}", "yellow"
                )
            case events.RouteMoved() if parsed_event.model != parsed_event.from_model:
                self._print_status(f"Moved from {parsed_event.from_model} to {parsed_event.model}.")
            case events.HistoryRepaired():
                self._print_status("The provider rejected the history. Repairing it.", "yellow")
            case events.CompactionStarted():
                self._print_status("Summarising the history.")
            case _ if event.name == DISCONNECTED and self._is_connected:
                self._print_status("The connection dropped. Resuming.", "yellow")
            case events.RunFinished():
                if isinstance(parsed_event, events.RunCompleted):
                    self._flush_reply()
                if parsed_event.stop_reason == "max_tokens":
                    self._print_status(
                        "The reply was truncated at the agent's max_tokens.", "yellow"
                    )
                self._print_status(format_run_summary(event.name.removeprefix("run."), data))
                return
        self._is_connected = event.name != DISCONNECTED
        if not (isinstance(parsed_event, events.TextDelta) and self._stream_text):
            self._start_spinner()

    def _flush_reply(self) -> None:
        if not self._stream_text:
            self._write("".join(self._reply_chunks))
        self._reply_chunks.clear()
        self._end_line()

    def _discard_reply(self, reason: str) -> None:
        if self._stream_text and self._reply_chunks:
            self._end_line()
            self._print_status(f"That reply was discarded ({reason}). Ignore it.", "yellow")
        self._reply_chunks.clear()

    def _start_stall(self, stall_event: events.RunStalled) -> None:
        description = describe_stall(stall_event.reason, stall_event.bucket)
        has_changed = description != self._stall_description
        self._stall_description = description
        self._stall_ends_at = time.monotonic() + stall_event.retry_after_ms / 1000
        if has_changed and not sys.stderr.isatty():
            self._print_status(self._format_countdown())

    def _format_countdown(self) -> str:
        if self._stall_description is None:
            return ""
        remaining_seconds = self._stall_ends_at - time.monotonic()
        return f"Waiting for {self._stall_description}" + (
            f": about {remaining_seconds:.1f} s" if remaining_seconds > 0 else ""
        )

    def _prompt_for_approval(self, approval: events.ApprovalRequested) -> None:
        """Print the untruncated tool input, which the decision covers, and prompt for approval."""
        path = f"/v1/approvals/{approval.approval_id}"
        self._print_status(f"{approval.name} needs approval:", "yellow")
        click.echo(sanitize_text(format_json(approval.input)), err=True)
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            self._print_status(
                f"Waiting for a decision in the console, or by POST {path}", "yellow"
            )
            return
        while True:
            termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Discard type-ahead input.
            decision = "approve" if click.confirm("Approve?", err=True) else "deny"
            try:
                self._service.send("POST", path, {"decision": decision})
            except ServiceUnreachableError as error:
                self._print_status(error.message, "yellow")
                continue
            except ApiResponseError as error:  # Already decided, or another approver is required.
                self._print_status(f"The decision was rejected. {error.message}", "yellow")
            return

    def _write(self, text: str) -> None:
        if text := sanitize_text(text):
            click.echo(text, nl=False)
            self._is_mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._is_mid_line:
            self._write("\n")

    def _print_status(self, text: str, colour: str | None = None) -> None:
        if self._is_mid_line and sys.stdout.isatty():
            click.echo(err=True)
        print_status(text, fg=colour, dim=colour is None)

    def _start_spinner(self) -> None:
        # A spinner would erase an unfinished line, and interfere with a pipe reader's output.
        if not self._is_mid_line and (self._stall_description or sys.stdout.isatty()):
            self._spinner.enter_context(show_spinner(self._format_countdown))


def format_run_summary(status: str, run: Json) -> str:
    parts = [status.capitalize()]
    if usage := run.get("usage"):  # Omitted for end-user tokens without access to usage.
        input_tokens = (
            usage["input_tokens"] + usage["cache_read_tokens"] + usage["cache_write_tokens"]
        )
        parts += [
            format_dollars(run["cost_usd"]),
            f"{input_tokens:,} tokens in, {format_percent(usage['cached_share'])} cached",
            f"{usage['output_tokens']:,} out",
        ]
    return " | ".join([*parts, f"session {run['session_id']}"])
