import gzip
import json
from codecs import BOM_UTF8

import pytest
from click.testing import CliRunner

from app.cli import main
from app.providers.reply import Reply
from app.simulator.response import encode_event
from app.simulator.tokens import filler

QUESTION = {"role": "user", "content": "Is it a big city?"}
REQUEST = {"model": "claude-sonnet-5-5", "max_tokens": 100, "messages": [QUESTION]}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-5-5",
    "content": [{"type": "text", "text": "Yes"}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 12, "output_tokens": 2},
}
TOOL_USE = {"type": "tool_use", "id": "toolu_1", "name": "lookup", "input": {}}


def build_delta(delta_type, index, **fields):
    return encode_event("content_block_delta", index=index, delta={"type": delta_type, **fields})


STREAM = b"".join(
    [
        encode_event("message_start", message=MESSAGE | {"content": [], "stop_reason": None}),
        encode_event("content_block_start", index=0, content_block={"type": "text", "text": ""}),
        build_delta("text_delta", 0, text="Zoë " * 200),
        encode_event("content_block_stop", index=0),
        encode_event("content_block_start", index=1, content_block=TOOL_USE),
        build_delta("input_json_delta", 1, partial_json='{"city": "Pa'),
        build_delta("input_json_delta", 1, partial_json='ris"}'),
        encode_event("content_block_stop", index=1),
        encode_event(
            "message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 9}
        ),
        encode_event("message_stop"),
    ]
).decode()


def build_line(source="case", status=200, body=None, beta=None, **request_fields):
    body = body if isinstance(body, str) else json.dumps(MESSAGE | (body or {}))
    recording = {"source": source, "beta": beta, "request": REQUEST | request_fields}
    return json.dumps(recording | {"status": status, "headers": {}, "body": body}).encode() + b"\n"


def run_command(*arguments):
    return CliRunner().invoke(main, ["check-recordings", *map(str, arguments)])


@pytest.fixture
def check_lines(tmp_path):
    def check_lines(*lines):
        (tmp_path / "cases.jsonl").write_bytes(b"".join(lines))
        result = run_command(tmp_path, "--json")
        return result.exit_code, json.loads(result.stdout)

    return check_lines


def test_plain_and_compressed_files_pass_with_a_bom_crlf_and_blank_lines(tmp_path):
    lines = BOM_UTF8 + (build_line() + b"\n" + build_line(body=STREAM)).replace(b"\n", b"\r\n")
    (tmp_path / "a.jsonl").write_bytes(lines)
    (tmp_path / "b.jsonl.gz").write_bytes(gzip.compress(lines))
    (tmp_path / "README.md").write_text("Not a recording")

    result = run_command(tmp_path)

    assert result.exit_code == 0, result.output
    assert result.stdout.splitlines()[:4] == [
        "recordings  4",
        "replies     4 checked, 0 mismatched",
        "validation  4 checked, 0 mismatched",
        "tokens      simulator / provider: median 1.00, p10 1.00, p90 1.00 of 4",
    ]


def test_an_altered_reply_is_reported_by_source(tmp_path):
    content = [{"type": "thinking", "thinking": "Unsigned", "signature": ""}, *MESSAGE["content"]]
    (tmp_path / "a.jsonl").write_bytes(build_line("unsigned\x1b", body={"content": content}))

    result = run_command(tmp_path)

    assert result.exit_code == 5
    assert 'replies: unsigned\ufffd: content.0.type is "text", expected "thinking"' in result.stdout


def test_a_parser_that_loses_a_streamed_delta_is_detected(check_lines, monkeypatch):
    take_event = Reply.apply_event

    def take_all_but_json(reply, event):
        if "partial_json" not in event.get("delta", {}):
            take_event(reply, event)

    monkeypatch.setattr(Reply, "apply_event", take_all_but_json)

    exit_code, report = check_lines(build_line(body=STREAM))

    assert exit_code == 5
    assert report["mismatches"][0]["detail"] == 'content.1.input is {}, expected {"city": "Paris"}'


def test_validation_is_compared_in_both_directions(check_lines):
    exit_code, report = check_lines(
        build_line("accepted", max_tokens=10**6),
        build_line("rejected", 400),
        build_line("agreed", 400, max_tokens=10**6),
        build_line("misspelled", 404, model="claude-sonet"),
    )

    assert exit_code == 5
    assert [(mismatch["source"], mismatch["detail"][:27]) for mismatch in report["mismatches"]] == [
        ("accepted", "recorded 200, simulator 400"),
        ("rejected", "recorded 400, simulator 200"),
    ]


def test_every_mapping_and_skip_is_counted_with_its_reason(check_lines):
    leading_whitespace = [{"type": "text", "text": "\n\n"}, TOOL_USE]
    exit_code, report = check_lines(
        build_line(model="claude-sonnet-4-5-20250929", temperature=0),
        build_line(context_management={}),
        build_line(body={"content": leading_whitespace}),
        build_line(model="claude-future-9"),
        build_line(status=529),
        build_line(status=400, body="prompt is too long: 3000000 tokens > 1000000 maximum"),
    )

    assert (exit_code, report["checked"]) == (0, {"replies": 4, "validation": 3})
    assert report["mapped"] == {
        "retired model replaced by claude-haiku-4-5": 1,
        "sampling parameters of an earlier API version removed": 1,
        "missing beta header assumed": 1,
        "whitespace-only block with no adjacent text left out of a reply": 1,
    }
    assert report["skipped"] == {
        "replies and tokens: the response is an error": 2,
        "tokens: the simulator did not accept the request": 1,
        "validation: the simulator has no model claude-future-9": 1,
        "validation: status 529 is not about the request": 1,
        "validation: the request was shortened when it was recorded": 1,
    }


def test_a_median_outside_the_target_is_a_mismatch(check_lines):
    usage = {"input_tokens": 1000, "cache_read_input_tokens": 3000, "output_tokens": 2}

    exit_code, report = check_lines(build_line(body={"usage": usage}, system=filler(988)))

    assert (exit_code, report["accuracy"]["simulator"]["median"]) == (5, 0.25)
    assert [mismatch["source"] for mismatch in report["mismatches"]] == ["simulator", "service"]


@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        (b'{"source": "cut\n', "cases.jsonl:1: Invalid JSON"),
        (b"[]\n", "cases.jsonl:1: Input should be an object"),
        (b'{"source": "a"}\n', "cases.jsonl:1: request: Field required"),
        (b'{"source": "\xff"}\n', "cases.jsonl:1: not valid UTF-8"),
        (b"[" * 100_000 + b"\n", "cases.jsonl:1: Invalid JSON"),
        (build_line(body="<html>"), "case: body is not a complete reply"),
        (build_line(body=STREAM[:1500]), "case: body is not a complete reply"),
        (build_line(body={"content": [1]}), "case: body is not a complete reply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_line_is_reported_and_the_others_are_checked(check_lines, line, expected_message):
    exit_code, report = check_lines(line, build_line())

    assert (exit_code, report["checked"]["replies"]) == (1, 1)
    [message] = report["read_errors"]
    assert expected_message in message


@pytest.mark.parametrize(
    ("name", "data", "expected_message"),
    [
        ("notes.txt", b"", "contains no .jsonl or .jsonl.gz files"),
        ("a.jsonl", b"", "contain no recordings"),
        ("a.jsonl.gz", b"plain", "a.jsonl.gz: Not a gzipped file"),
        ("a.jsonl.gz", gzip.compress(build_line())[:-20], "a.jsonl.gz: Compressed file ended"),
    ],
    ids=["no file", "empty", "not compressed", "truncated"],
)
def test_an_unusable_directory_is_an_error(tmp_path, name, data, expected_message):
    (tmp_path / name).write_bytes(data)

    result = run_command(tmp_path)

    assert result.exit_code == 1
    assert expected_message in result.stderr


def test_a_missing_directory_is_a_usage_error(tmp_path):
    result = run_command(tmp_path / "missing")

    assert result.exit_code == 2
    assert "does not exist" in result.stderr
