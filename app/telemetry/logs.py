"""Structured logging, with the run id and tenant id on each line."""

import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from app.core.sanitize import dumps

context_fields: ContextVar[dict[str, str] | None] = ContextVar("subject", default=None)
"""The ids that are added to each log line of the current task."""


def configure(level: str, format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if format == "json" else _TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    # `level` applies only to Warmloop's loggers: libraries' debug logs contain prompts and keys.
    for name in ("app", "workers"):
        logging.getLogger(name).setLevel(level)


def _build_fields(record: logging.LogRecord) -> dict[str, object]:
    fields = {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
        "level": record.levelname,
        "logger": record.name,
        "message": record.getMessage().strip(),
        **(context_fields.get() or {}),
        **getattr(record, "facts", {}),
    }
    if record.exc_info and (error := record.exc_info[1]):
        # The exception's message is omitted, because it may quote the value that caused it.
        frames = traceback.format_tb(error.__traceback__)
        fields["exception"] = "".join([*frames, type(error).__qualname__])
    return fields


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return dumps(_build_fields(record))


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _build_fields(record)
        leading_values = [fields.pop(name) for name in ("time", "level", "logger", "message")]
        exception = fields.pop("exception", None)
        pairs = (f"{name}={value}" for name, value in fields.items())
        text = " ".join([*map(str, leading_values), *pairs])
        return f"{text}\n{exception}" if exception else text
