"""The `warmloop check-recordings` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli.errors import CommandError, FailedResultError
from app.cli.options import json_option
from app.cli.output import format_single_line, print_json, print_status, show_spinner

if TYPE_CHECKING:
    from app.recordings.replay import Report


@click.command("check-recordings")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@json_option
def check_recordings(directory: Path, as_json: bool) -> None:
    """Replay recorded exchanges with the Claude API, offline.

    Checks the reply parser, the simulator's validation and the token estimates against the
    .jsonl and .jsonl.gz files in DIRECTORY.
    """
    from app.recordings.files import RecordingError
    from app.recordings.replay import replay_directory

    try:
        with show_spinner("Replaying"):
            report = replay_directory(directory)
    except RecordingError as error:
        raise CommandError(str(error)) from None
    if as_json:
        accuracy = {name: values._asdict() for name, values in report.accuracy.items()}
        mismatches = [mismatch._asdict() for mismatch in report.mismatches]
        print_json(vars(report) | {"accuracy": accuracy, "mismatches": mismatches})
    else:
        _print_report(report)
    for message in report.read_errors:
        print_status(message)
    if report.read_errors:
        raise CommandError(f"Unreadable files or lines: {len(report.read_errors)}.")
    if report.mismatches:
        raise FailedResultError(f"Mismatches: {len(report.mismatches)}.")


def _print_report(report: Report) -> None:
    rows = [("recordings", str(report.recording_count))]
    for check in ("replies", "validation"):
        mismatch_count = sum(mismatch.check == check for mismatch in report.mismatches)
        rows.append((check, f"{report.checked[check]} checked, {mismatch_count} mismatched"))
    for estimator, accuracy in report.accuracy.items():
        ratios = f"median {accuracy.median:.2f}, p10 {accuracy.p10:.2f}, p90 {accuracy.p90:.2f}"
        rows.append(("tokens", f"{estimator} / provider: {ratios} of {accuracy.request_count}"))
    for label, counts in (("mapped", report.mapped), ("skipped", report.skipped)):
        rows += [(label, f"{count} {reason}") for reason, count in counts.most_common()]
    rows += [("mismatch", ": ".join(mismatch)) for mismatch in report.mismatches]
    for label, text in rows:
        click.echo(f"{label:11} {format_single_line(text)}")
