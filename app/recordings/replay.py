"""Replay recordings through the reply parser, the simulator's rules and the token estimates."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

from app.recordings.estimates import (
    MAX_MEDIAN,
    MIN_MEDIAN,
    Accuracy,
    estimate_as_service,
    summarize_ratios,
)
from app.recordings.files import Recording, RecordingError, list_recording_files, read_recordings
from app.recordings.replies import (
    PARSE_ERRORS,
    assemble_reference,
    find_difference,
    has_isolated_whitespace,
)
from app.simulator.replay import ValidationResult, adapt_request, validate_request

# Other statuses depend on the account or on the provider's load, not on the request.
_REQUEST_STATUSES = (200, 400, 404)


class Mismatch(NamedTuple):
    check: str
    source: str
    detail: str


@dataclass
class Report:
    recording_count: int = 0
    checked: Counter[str] = field(default_factory=Counter)  # by check
    mapped: Counter[str] = field(default_factory=Counter)  # by reason
    skipped: Counter[str] = field(default_factory=Counter)  # by check and reason
    accuracy: dict[str, Accuracy] = field(default_factory=dict)  # by estimator
    mismatches: list[Mismatch] = field(default_factory=list)
    read_errors: list[str] = field(default_factory=list)


def replay_directory(directory: Path) -> Report:
    report = Report()
    ratios: defaultdict[str, list[float]] = defaultdict(list)
    for path in list_recording_files(directory):
        for recording in read_recordings(path):
            if isinstance(recording, RecordingError):
                report.read_errors.append(str(recording))
                continue
            report.recording_count += 1
            prompt_tokens = _check_reply(recording, report)
            validation = _check_validation(recording, report)
            if prompt_tokens and validation and validation.status == 200:
                ratios["simulator"].append(validation.input_tokens / prompt_tokens)
                ratios["service"].append(estimate_as_service(recording.request) / prompt_tokens)
            elif prompt_tokens:
                report.skipped["tokens: the simulator did not accept the request"] += 1
    if not report.recording_count and not report.read_errors:
        raise RecordingError(f"The files in {directory} contain no recordings.")

    for estimator, values in ratios.items():
        report.accuracy[estimator] = accuracy = summarize_ratios(values)
        if not MIN_MEDIAN <= accuracy.median <= MAX_MEDIAN:
            detail = f"the median {accuracy.median} is outside {MIN_MEDIAN} to {MAX_MEDIAN}"
            report.mismatches.append(Mismatch("tokens", estimator, detail))
    return report


def _check_reply(recording: Recording, report: Report) -> int | None:
    """Return the prompt's token count, if the reply reports it."""
    if recording.status != 200:
        report.skipped["replies and tokens: the response is an error"] += 1
        return None
    try:
        reference = assemble_reference(recording)
        if has_isolated_whitespace(reference.message["content"]):
            report.mapped["whitespace-only block with no adjacent text left out of a reply"] += 1
    except PARSE_ERRORS as error:
        report.read_errors.append(f"{recording.source}: body is not a complete reply: {error!r}")
        return None
    report.checked["replies"] += 1
    if difference := find_difference(recording, reference.message):
        report.mismatches.append(Mismatch("replies", recording.source, difference))
    if not reference.prompt_tokens:
        report.skipped["tokens: the usage does not give the size of the prompt alone"] += 1
    return reference.prompt_tokens


def _check_validation(recording: Recording, report: Report) -> ValidationResult | None:
    if recording.status not in _REQUEST_STATUSES:
        report.skipped[f"validation: status {recording.status} is not about the request"] += 1
        return None
    body, betas, changes = adapt_request(recording.request, recording.beta or "")
    validation = validate_request(body, betas)
    if reason := _find_skip_reason(recording, validation, changes):
        report.skipped[f"validation: {reason}"] += 1
        return None
    report.checked["validation"] += 1
    report.mapped.update(changes)
    if validation.status != recording.status:
        detail = f"recorded {recording.status}, simulator {validation.status} {validation.message}"
        report.mismatches.append(Mismatch("validation", recording.source, detail.rstrip()))
    return validation


def _find_skip_reason(
    recording: Recording, validation: ValidationResult, changes: list[str]
) -> str | None:
    if validation.status == 404 and recording.status != 404:
        return f"the simulator has no model {recording.request.get('model')}"
    if validation.status != 200 or recording.status == 200:
        return None
    if changes:
        return "the recorded error may be about a field that was mapped"
    if "`signature`" in recording.body:
        return "only the provider can verify its thinking signatures"
    # A token is at least one byte, so the recorded request is shorter than the one sent.
    length_match = re.search(r"prompt is too long: (\d+) tokens", recording.body)
    if length_match and int(length_match[1]) > len(to_json(recording.request)):
        return "the request was shortened when it was recorded"
    return None
