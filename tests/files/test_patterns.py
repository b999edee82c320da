"""Globs and line segments, which are pure functions."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.errors import UnprocessableContent
from app.files.lines import split_lines
from app.files.patterns import filter_paths
from app.files.search import find_matches

deterministic = settings(derandomize=True, deadline=None)


@pytest.mark.parametrize(
    ("pattern", "matching", "other"),
    [
        (
            "**/src/**/*.py",
            ["src/a.py", "app/src/a.py", "src/x/a.py", "a/src/x/y/a.py"],
            ["xsrc/a.py"],
        ),
        ("*.{csv,txt}", ["a.csv", "x/a.txt"], ["a.md"]),
        ("*.{csv, txt}", ["a.csv", "a.txt"], ["a.md"]),
        ("{a,b/{c,d}}/*.{j,t}s{,x}", ["a/x.js", "b/d/x.tsx"], ["b/x.js", "c/x.js"]),
        ("app/[id]/*.tsx", ["app/[id]/page.tsx", "app/i/page.tsx"], ["app/x/page.tsx"]),
        ("{{name}}/{a,b}.md", ["{{name}}/a.md", "{{name}}/{a,b}.md"], ["name/a.md"]),
        ("*.pdf", ["SCAN.PDF"], ["pdf"]),
        ("notes/", ["notes/a", "notes/b/c"], ["notes2/a"]),
        ("notes/**", ["notes/a", "notes/b/c"], ["a"]),
        ("Q? - it's *", ["Q1 \u2013 it\u2019s\u00a0done", "\u200eQ2 - it's x"], ["Q1 its x"]),
    ],
)
def test_a_pattern_selects_the_expected_paths(pattern, matching, other):
    assert filter_paths(matching + other, pattern) == matching


@pytest.mark.parametrize(
    "pattern", ["{a,b}" * 40, "**/a/" * 40, "*" * 2001, "{a,b}" * 5 + "x" * 1000]
)
def test_an_excessive_pattern_is_rejected(pattern):
    with pytest.raises(UnprocessableContent, match="`pattern`"):
        filter_paths(["a"], pattern)


@deterministic
@given(st.text("ab/*?[]!-{},^ é\u202f", min_size=1, max_size=12))
def test_a_path_is_a_pattern_for_itself(name):
    path = f"x{name}x"

    assert filter_paths([path], path) == [path]


@deterministic
@given(st.text("aßé東🙂\n", max_size=60), st.integers(4, 12))
def test_segments_fit_the_limit_and_rejoin_to_the_text(text, max_bytes):
    lines = split_lines(text + "\n", max_bytes)
    parts = (
        segment if index in lines.continued else segment + "\n"
        for index, segment in enumerate(lines.texts)
    )

    assert "".join(parts) == text + "\n"
    assert all(len(segment.encode()) <= max_bytes for segment in lines.texts)


@pytest.mark.parametrize("prefix", ["ß", "e\u0301"])
def test_the_excerpt_holds_the_match_where_folding_changes_lengths(prefix):
    ((_, excerpt),) = find_matches(prefix * 2000 + "5\u202fkg" + "." * 2000, "5 KG")

    assert "5\u202fkg" in excerpt
