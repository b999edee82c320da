"""Globbing, searching and reading files with realistic names, formats and encodings."""

import codecs
import re

import pytest

from tests.files.support import request_file, upload_files
from tests.media.samples import (
    PDF,
    build_image,
    build_media_block,
    build_pdf,
    build_png,
    build_zip,
    open_image,
    read_fixture,
)

CSV = "name\tcity\r\nZoë Müller\tKöln\r\n"
SCREENSHOT = "Screenshot 2026-03-02 at 9.41.07\u202fAM.png"


def read_all_pages(call_tool, path):
    pages, from_line = [], 1
    while from_line:
        page = call_tool("read_file", path=path, from_line=from_line)
        text, _, footer = page.rpartition("\n")
        next_line = re.search(r"Go on from line (\d+)\.\]$", footer)
        pages.append(text if next_line else page)
        from_line = int(next_line[1]) if next_line else None
    return pages


def test_path_lookup_normalizes_spaces_and_quotes(api, call_tool):
    upload_files(
        api, {SCREENSHOT: build_png(), "Ann\u2019s\u00a0plan.md": b"Rest", "app/src/main.py": b"x"}
    )

    assert call_tool("glob_files", pattern="*07 AM.{png,jpg}") == SCREENSHOT
    assert call_tool("glob_files", pattern="**/src/**/*.py") == "app/src/main.py"
    assert call_tool("read_file", path=SCREENSHOT.replace("\u202f", " ")) == [
        build_media_block(build_png())
    ]
    assert (
        call_tool("edit_file", path="Ann's plan.md", old_text="Rest", new_text="Work") == "Edited."
    )
    assert request_file(api, "GET", "Ann\u2019s\u00a0plan.md").content == b"Work"
    assert request_file(api, "GET", "Ann's plan.md").status_code == 404


def test_similar_paths_are_listed_and_exact_match_takes_precedence(api, call_tool):
    upload_files(api, {"a\u00a0b": b"1", "a\u202fb": b"2", "Plan.md": b"3"})

    assert call_tool("read_file", path="a\u202fb") == "2"
    assert call_tool("read_file", path="a b").endswith(r'Similar paths: "a\u00a0b", "a\u202fb"')
    assert call_tool("edit_file", path="plan.md", old_text="3", new_text="4").endswith('"Plan.md"')
    assert "no file 'other'" in call_tool("read_file", path="other")


def test_file_type_is_detected_from_content(api, call_tool):
    upload_files(api, {"scan": PDF, "photo.dat": build_image("BMP"), "error.pdf": b"Not found"})

    assert call_tool("read_file", path="scan") == [build_media_block(PDF, "application/pdf")]
    assert open_image(*call_tool("read_file", path="photo.dat")).format == "PNG"
    assert call_tool("read_file", path="error.pdf") == "Not found"
    assert "it is a PDF" in call_tool("edit_file", path="scan", old_text="1042", new_text="7")


def test_unreadable_file_reports_the_cause_and_the_run_continues(api, call_tool):
    files = {
        "needs a password": read_fixture("user_password.pdf"),
        "Excel workbook": build_zip("xl/workbook.xml"),
        "Windows-1252": CSV.encode("cp1252"),
        "byte order mark": CSV.encode("utf-16-le"),
    }
    for cause, content in files.items():
        upload_files(api, {"file": content})

        assert cause in call_tool("read_file", path="file")


def test_a_long_pdf_is_searched_and_read_as_text_in_pages(api, call_tool):
    pages = ["\n".join(f"Clause {page}.{line}" for line in range(15)) for page in range(1, 201)]
    upload_files(
        api, {"long.pdf": build_pdf(*pages), "short.pdf": build_pdf("One", "Clause 170.3")}
    )
    first, second = read_all_pages(call_tool, "long.pdf")

    assert first.startswith("[The PDF has 200 pages") and second.endswith("Clause 200.14")
    assert (first + second).count("Clause") == 3000
    assert call_tool("search_files", text="clause 170.3") == (
        "long.pdf:2709: (page 170) Clause 170.3\nshort.pdf:4: (page 2) Clause 170.3"
    )
    assert call_tool("read_file", path="long.pdf", from_line=2709).startswith("Clause 170.3\n")
    assert call_tool("read_file", path="short.pdf", from_line=4) == "Clause 170.3"


def test_search_reports_each_skipped_file_with_the_reason(api, call_tool):
    files = {
        "book.xlsx": build_zip("xl/workbook.xml"),
        "legacy.csv": CSV.encode("cp1252"),
        "locked.pdf": read_fixture("user_password.pdf"),
        "mixed.pdf": build_pdf("Cover", ""),
        "restricted.pdf": read_fixture("owner_password.pdf"),
        "scan.pdf": build_pdf(""),
    }
    upload_files(api, files | {f"photo{number:02}.png": build_png() for number in range(12)})
    match, *notes = call_tool("search_files", text="invoice").split("\n")

    assert match == "restricted.pdf:2: (page 1) Invoice 1042"
    expected = [
        ("book.xlsx", "Excel workbook"),
        ("legacy.csv", "another encoding"),
        ("locked.pdf", "password"),
        ("mixed.pdf", "pages have no text"),
        ("photo09.png and 2 more", "an image"),
        ("scan.pdf", "may be a scan"),
    ]
    for note, (path, cause) in zip(notes, expected, strict=True):
        assert path in note and cause in note
    assert (
        call_tool("search_files", text="invoice", pattern="*.md") == "No file matches the pattern."
    )


def test_search_reports_files_beyond_its_size_limit(stack, tenant_env, api, call_tool):
    stack.sql(
        """INSERT INTO files (tenant_id, user_id, path, size, content)
        SELECT %s, 'ann', n || '.log', 10000000, 'error' FROM generate_series(1, 6) n""",
        [tenant_env.tenant],
    )
    *matches, note = call_tool("search_files", text="error").split("\n")

    assert len(matches) == 5 and "6.log" in note and "`pattern`" in note
    assert call_tool("search_files", text="error", pattern="6.log") == "6.log:1: error"


@pytest.mark.parametrize(
    ("bom", "encoding"), [(codecs.BOM_UTF16_LE, "utf-16-le"), (codecs.BOM_UTF16_BE, "utf-16-be")]
)
def test_utf_16_is_read_searched_and_edited_in_its_encoding(api, call_tool, bom, encoding):
    upload_files(api, {"a.csv": bom + CSV.encode(encoding)})

    assert call_tool("read_file", path="a.csv") == "name\tcity\nZoë Müller\tKöln"
    assert call_tool("search_files", text="MÜLLER") == "a.csv:2: Zoë Müller\tKöln"
    assert call_tool("edit_file", path="a.csv", old_text="Köln", new_text="東京\n🙂") == "Edited."
    edited = CSV.replace("Köln", "東京\r\n🙂")
    assert request_file(api, "GET", "a.csv").content == bom + edited.encode(encoding)


def test_file_with_an_invalid_byte_is_readable_but_not_editable(api, call_tool):
    log = b"ok\n" * 500 + b"cut \xe6\x9d\nfailed\n"
    upload_files(api, {"a.log": log})
    page = call_tool("read_file", path="a.log", from_line=501)

    assert "encoding" in page and page.endswith("cut \ufffd\nfailed")
    assert call_tool("search_files", text="failed").startswith(
        "a.log:502: failed\n(Searched in part"
    )
    assert "not UTF-8" in call_tool("edit_file", path="a.log", old_text="failed", new_text="passed")
    assert request_file(api, "GET", "a.log").content == log


def test_very_long_line_is_fully_readable_and_searchable(api, call_tool):
    line = "".join(f"é{number:07}," for number in range(25_000))
    upload_files(api, {"data.json": f"first\n{line}\nlast".encode()})

    assert "".join(read_all_pages(call_tool, "data.json")) == f"first\n{line}\nlast"
    # The second text spans two segments.
    assert call_tool("search_files", text="é0024999").startswith("data.json:4: ")
    assert call_tool("search_files", text="9899,é0009900").startswith("data.json:2: ")
    assert call_tool("read_file", path="data.json", from_line=5) == "last"
