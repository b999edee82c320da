"""Format and print command output.

Model and user text is never interpreted as markup or escapes.
"""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.console import RenderableType

# Control characters except tab and newline, bidirectional overrides, and surrogates.
_UNSAFE_CHARACTERS = re.compile(
    "[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def sanitize_text(text: str) -> str:
    return _UNSAFE_CHARACTERS.sub("\ufffd", text.replace("\r", ""))


def format_single_line(text: str, limit: int | None = None) -> str:
    line = sanitize_text(" ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def format_dollars(amount: float) -> str:
    return f"${amount:,.4f}"


def format_timestamp(timestamp: str | None) -> str:
    """Truncate an ISO 8601 `timestamp` to the minute. The service's timestamps are in UTC."""
    return timestamp[:16].replace("T", " ") if timestamp else ""


def print_status(text: str, **style: Any) -> None:
    """Print one line to stderr, so that stdout stays machine-readable."""
    click.secho(format_single_line(text), err=True, **style)


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def format_table(columns: Mapping[str, str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table. `columns` maps each heading to its alignment, `<` or `>`.

    Rich's `Table` wraps ids and numbers to fit the terminal, and takes seconds for many rows.
    """
    from rich.cells import cell_len

    lines = [list(columns), *([format_single_line(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]

    def pad_cell(cell: str, alignment: str, width: int) -> str:
        return f"{cell:{alignment}{width - cell_len(cell) + len(cell)}}"

    heading, *body = (
        "  ".join(map(pad_cell, line, columns.values(), widths, strict=False)).rstrip()
        for line in lines
    )
    return "\n".join([click.style(heading, bold=True), *body])


@contextmanager
def show_live_display(render: Callable[[], RenderableType]) -> Iterator[None]:
    """Repeatedly display `render()` on stderr and erase it on exit. Requires a terminal."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live

    with Live(
        console=Console(stderr=True, markup=False),
        get_renderable=render,
        refresh_per_second=8,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    ):
        yield


@contextmanager
def show_spinner(label: str | Callable[[], str]) -> Iterator[None]:
    """Show a spinner beside `label`. The caller must not print while it is active."""
    from rich.spinner import Spinner
    from rich.text import Text

    spinner = Spinner("dots")

    def render() -> Spinner:
        spinner.update(text=Text(format_single_line(label() if callable(label) else label)))
        return spinner

    with show_live_display(render):
        yield
