"""The manual names all that the source defines, and its links resolve."""

import re
from typing import get_args

import pytest

from app.auth.caller import Scope
from app.billing.models import MissCause
from app.core.settings import Settings
from app.runs.events.types import EVENT_TYPES
from app.scheduling.wait_estimates import StallReason
from tests.docs.pages import DOCS, PAGES, README, ROOT, read


def find_links(page):
    """Return the file and the anchor of each link that stays in the repository."""
    matches = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in matches]


def find_in_source(pattern):
    files = [*(ROOT / "app").rglob("*.py"), *(ROOT / "workers").rglob("*.py")]
    texts = (read(file) for file in files if file.parent.name != "simulator")
    matches = {name for text in texts for name in re.findall(pattern, text)}
    assert matches, f"Nothing in the source matches {pattern}"
    return matches


def list_packages():
    files = [*ROOT.glob("app/*/__init__.py"), *ROOT.glob("workers/**/__init__.py")]
    return {f"{file.parent.relative_to(ROOT).as_posix()}/" for file in files}


def list_settings():
    declared = {f"WARMLOOP_{name.upper()}" for name in Settings.model_fields}
    return declared | find_in_source(r'"((?:WARMLOOP|ANTHROPIC|OTEL|XDG)_[A-Z_]+)"')


def list_events():
    return {event_type.event_name for event_type in EVENT_TYPES}


def list_run_errors():
    return {"instructions_leaked"} | find_in_source(r'(?:RunFailed|TurnRefused)\(\s*"(\w+)"')


def list_request_errors():
    kinds = "Unauthorized|Forbidden|Conflict|Gone|PreconditionFailed|Too[A-Za-z]+|Invalid"
    return find_in_source(rf'\b(?:{kinds})\(\s*"(\w+)"')


@pytest.mark.parametrize(
    ("page", "list_names"),
    [
        ("contributing.md", list_packages),
        ("configuration.md", list_settings),
        ("streaming.md", list_events),
        ("runs.md", list_run_errors),
        ("api.md", list_request_errors),
        pytest.param("streaming.md", lambda: get_args(StallReason), id="stall reasons"),
        pytest.param("caching.md", lambda: get_args(MissCause), id="miss causes"),
        pytest.param("tenants.md", lambda: get_args(Scope), id="scopes"),
    ],
)
def test_every_name_is_on_its_page(page, list_names):
    text = read(DOCS / page)

    assert sorted(name for name in list_names() if f"`{name}`" not in text) == []


def test_every_file_in_the_code_map_exists():
    text = read(DOCS / "contributing.md")
    rows = re.findall(r"^\|`((?:app|workers)/.*?)`\|(.*)", text, re.MULTILINE)
    paths = [
        ROOT / package / name
        for package, description in rows
        for name in re.findall(r"`([\w./]+)`", description)
    ]

    assert paths
    assert [path for path in paths if not path.exists()] == []


def test_the_defaults_of_settings_are_those_of_the_source():
    rows = re.findall(
        r"^\|`WARMLOOP_(\w+)`\|`?([^|` ]+)", read(DOCS / "configuration.md"), re.MULTILINE
    )
    documented = {name.lower(): default for name, default in rows}
    defaults = {
        name: str(field.default)
        for name, field in Settings.model_fields.items()
        if not field.is_required() and field.default
    }

    assert {name: documented[name] for name in defaults} == defaults


def test_the_readme_lists_every_page():
    assert set(PAGES) - {README} <= {file for file, _ in find_links(README)}


def test_every_link_finds_its_file_and_heading():
    def find_anchors(page):
        headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}

    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in find_links(page)
        if not file.exists() or (anchor and anchor not in find_anchors(file))
    ]

    assert broken == []
