import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json

from app.core.sanitize import build_text_block
from app.providers.prompt_overhead import estimate_overhead
from app.providers.token_estimates import ContentSize, TokenEstimator

MEGABYTE_IN_BASE64 = "A" * 1_333_336
PDF = {"type": "document", "source": {"type": "base64", "data": MEGABYTE_IN_BASE64}}
TOOL = {"name": "lookup", "input_schema": {"type": "object"}}


def measure_blocks(*blocks):
    return ContentSize.from_content(to_json(blocks))


def test_a_fetched_pdf_is_sized_as_a_pdf():
    result = {"type": "web_fetch_result", "url": "https://a.example", "content": PDF}

    size = measure_blocks({"type": "web_fetch_tool_result", "tool_use_id": "a", "content": result})

    assert size.images == measure_blocks(PDF).images == 23
    assert size.text_bytes < 200


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(st.sampled_from(["object", "list", "document"]), max_size=6))
def test_an_image_is_found_at_any_depth(wrappers):
    block = {"type": "image", "source": {"type": "base64", "data": "A" * 50_000}}
    for wrapper in wrappers:
        if wrapper == "document":
            block = {"type": "document", "source": {"type": "content", "content": [block]}}
        else:
            block = {"type": "mcp_tool_result", "content": [block] if wrapper == "list" else block}

    size = measure_blocks(block)

    assert size.images == 1
    assert size.text_bytes <= 50 * len(wrappers)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "web_search_tool_result", "content": [{"encrypted_content": "A" * 40_000}]},
        {"type": "code_execution_tool_result", "content": {"encrypted_stdout": "A" * 40_000}},
        {"type": "redacted_thinking", "data": "A" * 40_000},
        {"type": "thinking", "thinking": "a" * 30_000, "signature": "A" * 40_000},
        {"type": "thinking", "thinking": "", "signature": "A" * 40_000},
    ],
)
def test_an_encrypted_payload_is_sized_once_as_its_decoded_bytes(block):
    assert measure_blocks(block) == pytest.approx((0, 30_000, 0), abs=60)


def test_citations_add_no_size():
    citation = {"cited_text": "a" * 500, "encrypted_index": "A" * 500}

    size = measure_blocks(build_text_block("Yes") | {"citations": [citation]})

    assert size == ContentSize(text_bytes=len(to_json(build_text_block("Yes"))))


def test_a_tool_result_may_lack_content():
    size = measure_blocks({"type": "tool_result", "tool_use_id": "a"}, PDF)

    assert size.images == 23


@pytest.mark.parametrize("text_bytes", [300, 3_000])
def test_hidden_instructions_do_not_skew_the_rate_per_byte(text_bytes):
    size = estimate_overhead("claude-sonnet-5-5", [TOOL], None).plus(
        ContentSize(text_bytes=text_bytes)
    )
    estimator = TokenEstimator()

    for _ in range(200):
        estimator = estimator.calibrate(size, 354 + 40 + round(0.3 * text_bytes))

    assert estimator.per_byte == pytest.approx(0.3, rel=0.05)


def test_a_dense_pdf_does_not_inflate_the_estimate_of_every_image():
    assert TokenEstimator().calibrate(ContentSize(images=2), 200_000).per_image <= 5_000


@pytest.mark.parametrize(
    ("model", "tools", "expected"),
    [
        ("claude-sonnet-5-5", [], 0),
        ("claude-haiku-4-5-20251001", [TOOL, TOOL], 496),
        ("claude-opus-4-8", [TOOL], 290),
        ("claude-sonnet-5-5", [{"type": "web_search_20260209"}], 354 + 1650),
    ],
)
def test_the_overhead_depends_on_the_model_and_the_tools(model, tools, expected):
    assert estimate_overhead(model, tools, None) == ContentSize(tokens=expected)
