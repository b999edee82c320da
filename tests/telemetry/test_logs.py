import json
import logging

import pytest

from app.telemetry import logs


@pytest.mark.parametrize("format", ["json", "text"])
def test_an_exception_is_logged_without_its_message(format, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.configure("INFO", format)
    content = "Private".upper()
    try:
        int(content)
    except ValueError:
        logging.getLogger("app.somewhere").exception("it broke")

    line = capsys.readouterr().err
    exception_text = json.loads(line)["exception"] if format == "json" else line
    assert "int(content)" in exception_text and "ValueError" in exception_text
    assert content not in line
