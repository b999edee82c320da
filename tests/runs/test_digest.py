"""A request's digest stays the same across releases."""

import pytest
from pydantic import Field

from app.runs.digest import compute_digest
from app.runs.schemas import RunCreate
from app.sessions.input import DocumentBlock, ImageBlock, TextBlock

MINIMAL = {"agent": "orders", "input": "Hello"}
FULL = {
    "agent": "orders",
    "input": [
        {"type": "text", "text": "Grüße", "cache_control": {"type": "ephemeral"}},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "image", "source": {"type": "url", "url": "https://example.com/a.png"}},
        {"type": "document", "source": {"type": "text", "data": "Notes"}},
    ],
    "context": "New here",
    "variables": {"b": [1.5, None], "a": {}},
    "user": "ada",
    "session_id": "s1",
    "budget_usd": "0.50",
    "timeout_seconds": 60,
    "stream": True,
}
# As commit 4365353 computes them.
STORED_DIGESTS = [
    (MINIMAL, "ccc491dcdb3e5b506a2ddc9596d84f48efe007ecc9221857204250f34af50fc8"),
    (FULL, "7eb25796025c5b336121d6f67694ddc62c906329ec72695d7460359ae88c06e7"),
]


class FutureTextBlock(TextBlock):
    language: str | None = None


class FutureRunCreate(RunCreate):
    input: str | list[FutureTextBlock | ImageBlock | DocumentBlock]
    labels: dict[str, str] = Field(default_factory=dict)
    mode: str = "direct"


@pytest.mark.parametrize("schema", [RunCreate, FutureRunCreate])
@pytest.mark.parametrize(("body", "expected"), STORED_DIGESTS)
def test_a_stored_digest_matches_after_fields_are_added(schema, body, expected):
    assert compute_digest(schema(**body)) == expected


def test_an_added_field_counts_only_if_it_differs_from_its_default():
    block = {"type": "text", "text": "Hello"}
    changes = [
        {},
        {"mode": "direct", "labels": {}, "wait": True},
        {"mode": "batch"},
        {"labels": {"team": "a"}},
        {"input": [block | {"language": "en"}]},
    ]

    first, same, *others = (
        compute_digest(FutureRunCreate(**MINIMAL | {"input": [block]} | change))
        for change in changes
    )

    assert first == same
    assert len({first, *others}) == 4
