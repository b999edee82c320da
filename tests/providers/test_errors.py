"""Classification of provider errors by body, status and headers."""

from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core import clock
from app.providers.errors import ProviderErrorKind, classify_error


def build_error_body(type, message="No.", code=None):
    details = {"details": {"error_code": code}} if code else {}
    return {"type": "error", "error": {"type": type, "message": message, **details}}


def build_rate_limit_headers(**buckets):
    return {
        f"anthropic-ratelimit-{bucket.replace('_', '-')}-{name}": str(value)
        for bucket, values in buckets.items()
        for name, value in zip(["remaining", "limit"], values, strict=True)
    }


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, build_error_body("rate_limit_error"), "rate_limit"),
        (429, build_error_body("rate_limit_error", code="ramp_limit_exceeded"), "ramp_limit"),
        (
            429,
            build_error_body("rate_limit_error", code="enforced_spend_limit_reached"),
            "spend_limit",
        ),
        (
            429,
            build_error_body("rate_limit_error", code="contract_spend_limit_reached"),
            "spend_limit",
        ),
        (
            400,
            build_error_body("invalid_request_error", "You have reached your specified cap"),
            "spend_limit",
        ),
        (
            400,
            build_error_body("invalid_request_error", "Your credit balance is too low."),
            "spend_limit",
        ),
        (
            400,
            build_error_body("invalid_request_error", "tools.0.Your credit balance is too low"),
            "invalid",
        ),
        (402, build_error_body("billing_error"), "spend_limit"),
        (200, build_error_body("overloaded_error"), "overloaded"),
        (503, build_error_body("overloaded_error"), "overloaded"),
        (200, build_error_body("api_error"), "unavailable"),
        (500, build_error_body("timeout_error"), "unavailable"),
        (409, build_error_body("conflict_error"), "unavailable"),
        (401, build_error_body("authentication_error"), "unauthorized"),
        (404, build_error_body("not_found_error"), "not_served"),
        (
            400,
            build_error_body("invalid_request_error", "prompt is too long: 9 tokens"),
            "too_long",
        ),
        (400, build_error_body("invalid_request_error"), "invalid"),
        (
            400,
            build_error_body("invalid_request_error", code="organization_on_hold"),
            "account_error",
        ),
        (
            400,
            build_error_body("invalid_request_error", "messages.0: 'data retention' is bad"),
            "invalid",
        ),
        (400, {"error": {"code": "context_length_exceeded"}}, "too_long"),
        (400, {"message": "The request exceeds the available context size"}, "too_long"),
        (400, {"error": "input length and `max_tokens` exceed context limit"}, "too_long"),
        (500, {"detail": "ContextWindowExceededError"}, "too_long"),
        (429, build_error_body("rate_limit_error", "Too many tokens"), "rate_limit"),
        (200, {"error": {"code": 429}}, "rate_limit"),
        (413, "<html>", "too_long"),
        (429, None, "rate_limit"),
        (502, "<html>", "unavailable"),
    ],
)
def test_body_takes_precedence_over_the_status(status, error, kind):
    assert classify_error(status, error, {}).kind == kind


@pytest.mark.parametrize(
    ("date_text", "expected_date"),
    [("2099-01-05", "2099-01-05"), ("2099-03-31", "2099-03-31"), ("2099-02-30", None), ("", None)],
)
def test_spend_cap_resets_on_its_date_or_at_the_next_month(date_text, expected_date):
    message = f"You regain access on {date_text} at 00:00 UTC."
    error = classify_error(
        429, build_error_body("rate_limit_error", message, "enforced_spend_limit_reached"), {}
    )

    assert str(error.resets_at.date()) == (
        expected_date or str(clock.get_next_month_start().date())
    )


def test_x_should_retry_overrides_the_status():
    assert classify_error(400, None, {"x-should-retry": "true"}).kind == "unavailable"
    assert not classify_error(500, None, {"x-should-retry": "false"}).retryable


def test_invalid_retry_after_is_ignored_and_large_values_are_capped():
    values = ["2", "0.5", "", "-1", "nan", "soon", "9" * 400]

    delays = [classify_error(429, None, {"retry-after": value}).retry_after for value in values]

    assert delays == [2, 0.5, None, None, None, None, 86_400]


def test_exhausted_bucket_is_read_from_the_headers_or_the_message():
    headers = build_rate_limit_headers(
        requests=(49, 50), input_tokens=(3000, 30_000), output_tokens=(8000, 8000)
    )
    body_with_bucket = build_error_body(
        "rate_limit_error", "This would exceed 8,000 output tokens per minute."
    )

    assert classify_error(429, None, headers).infer_limiting_bucket(10_000) == "input_tokens"
    assert classify_error(429, None, headers).infer_limiting_bucket(100) is None
    assert classify_error(429, body_with_bucket, {}).infer_limiting_bucket(100) == "output_tokens"


json_fragments = st.recursive(
    st.none() | st.integers() | st.sampled_from(["\0\ud800", "rate_limit_error", "by 1,,,,"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["type", "message", "details", "error_code"]), inner)
    ),
    max_leaves=5,
)
header_names = st.sampled_from(
    ["retry-after", "retry-after-ms", *build_rate_limit_headers(input_tokens=(0, 0))]
)
headers = st.dictionaries(header_names, st.text("019.-e²", max_size=4))


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.integers(200, 599),
    json_fragments | json_fragments.map(lambda error: {"error": error}),
    headers,
)
def test_any_response_gets_a_kind_and_a_storable_message(status, error, headers):
    failure = classify_error(status, error, headers)

    assert failure.kind in get_args(ProviderErrorKind)
    assert b"\0" not in failure.message.encode()
    assert failure.retry_after is None or failure.retry_after >= 0
    assert failure.infer_limiting_bucket(100) in (None, "input_tokens")
    assert failure.ramp_step is None or failure.ramp_step >= 0


def test_words_in_a_quoted_url_do_not_change_the_kind():
    message = "Failed to download image https://images.example.com/model.png: 404 Not Found"

    error = classify_error(400, build_error_body("invalid_request_error", message), {})

    assert error.kind == "invalid"
