"""Assumptions about headers, validation and token counts. Each docstring states one."""

from datetime import datetime

from app.simulator.client import count_tokens
from tests.live.prompts import create_block, create_image_block, create_tool_exchange, create_turn
from tests.live.provider import Rejected
from tests.live.results import Violated, expect

PROSE = (
    "The order left our warehouse on 14 March and should arrive within 3 working days. If the "
    "frame is scratched, photograph it before assembling anything, and we'll send a replacement. "
) * 6


def expect_rejected(provider, turns, **fields):
    try:
        provider.create_message(turns, **fields)
    except Rejected:
        return
    raise Violated("the request was accepted")


def count_added_tokens(provider, *blocks, **fields):
    """Return the tokens that blocks or request fields add to a prompt."""
    without = provider.create_message([create_turn("Say OK.")])
    extended = provider.create_message([create_turn(*blocks, "Say OK.")], **fields)
    return extended.prompt_tokens - without.prompt_tokens


def check_rate_limit_headers(context):
    """The Claude API states each bucket's limit, level and reset time. Bedrock states none."""
    headers = context.provider.create_message([create_turn("Say OK.")]).headers
    if context.provider.is_bedrock:
        names = [name for name in headers if "ratelimit" in name]
        expect(not names, f"it sent {names}")
        return
    for bucket in ("requests", "input-tokens", "output-tokens"):
        names = [f"anthropic-ratelimit-{bucket}-{part}" for part in ("limit", "remaining", "reset")]
        observed = {name: headers.get(name, "") for name in names}
        limit, remaining, reset = observed.values()
        try:
            is_valid = int(limit) > 0 and int(remaining) >= 0 and datetime.fromisoformat(reset)
        except ValueError:
            is_valid = False
        expect(is_valid, f"the headers were {observed}")
        expect(bucket == "requests" or int(remaining) % 1000 == 0, f"not rounded: {observed}")
    expect("anthropic-organization-id" in headers, "anthropic-organization-id was missing")


def check_empty_text(context):
    """An empty text block is rejected."""
    expect_rejected(context.provider, [create_turn("", "Say OK.")])


def check_blank_text(context):
    """A user's text block of only whitespace is rejected."""
    expect_rejected(context.provider, [create_turn(" \n", "Say OK.")])


def check_blank_text_in_reply(context):
    """A text block of only whitespace is accepted between a reply's other text blocks."""
    reply = create_turn("One.", "\n\n", "Two.", role="assistant")
    context.provider.create_message([create_turn("Count."), reply, create_turn("Say OK.")])


def check_blank_text_opening_reply(context):
    """A text block of only whitespace is rejected at the start of a reply."""
    reply = create_turn("\n\n", "One.", role="assistant")
    expect_rejected(context.provider, [create_turn("Count."), reply, create_turn("Say OK.")])


def check_marker_inside_tool_result(context):
    """A cache breakpoint inside a `tool_result`'s content is rejected."""
    tools, exchange = create_tool_exchange(use_count=1, result=[create_block("Done.", "5m")])
    expect_rejected(context.provider, [create_turn("Ping."), *exchange], tools=tools)


def check_text_tokens(context):
    """The simulator counts English prose within 35% of the provider."""
    observed, estimate = count_added_tokens(context.provider, PROSE), count_tokens(PROSE)
    expect(abs(estimate - observed) <= 0.35 * observed, f"{observed} tokens, not {estimate}")


def check_image_tokens(context):
    """An image is a token for each 750 pixels, within 35%."""
    observed = count_added_tokens(context.provider, create_image_block(600))
    estimate = 600 * 600 // 750
    expect(abs(estimate - observed) <= 0.35 * observed, f"{observed} tokens, not {estimate}")


def check_tool_tokens(context):
    """One small tool adds 290 to 750 tokens, most of them the provider's own instructions."""
    tools, _ = create_tool_exchange(use_count=0)
    observed = count_added_tokens(context.provider, tools=tools)
    expect(290 <= observed <= 750, f"it added {observed}")


CHECKS = [
    check_rate_limit_headers,
    check_empty_text,
    check_blank_text,
    check_blank_text_in_reply,
    check_blank_text_opening_reply,
    check_marker_inside_tool_result,
    check_text_tokens,
    check_image_tokens,
    check_tool_tokens,
]
