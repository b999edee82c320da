"""Assumptions about the provider's prompt cache. Each docstring states one."""

from tests.live.prompts import (
    create_block,
    create_cacheable_text,
    create_image_block,
    create_text,
    create_tool_exchange,
    create_turn,
)
from tests.live.provider import Rejected
from tests.live.results import NotTested, expect

QUESTION = [create_turn("Say OK.")]


def describe_cache_use(message):
    return f"{message.read_tokens} tokens were read and {message.written_tokens} written"


def write_prefix(provider, messages=QUESTION, **fields):
    """Return the number of tokens that a request for a new prefix writes."""
    message = provider.create_message(messages, **fields)
    expect(message.written_tokens > 0, f"on first use, {describe_cache_use(message)}")
    return message.written_tokens


def expect_read(message, expected_tokens, case):
    observation = f"{case}, {describe_cache_use(message)}; expected {expected_tokens} read"
    expect(message.read_tokens == expected_tokens, observation)


def check_cache_read(context):
    """A prefix with a breakpoint is written once, and the next request reads all of it."""
    provider = context.provider
    system = [create_block(create_cacheable_text(provider), "5m")]
    written = write_prefix(provider, system=system)

    message = provider.create_message([create_turn("Say yes.")], system=system)

    expect_read(message, written, "on second use")
    expect(message.written_tokens == 0, f"on second use, {describe_cache_use(message)}")


def check_cache_ttl_split(context):
    """Usage splits the writes of a 1h breakpoint from those of a later 5m breakpoint."""
    provider = context.provider
    system = [create_block(create_cacheable_text(provider), "1h")]
    turn = create_turn(create_block(create_text(100), "5m"))

    message = provider.create_message([turn], system=system)

    tokens = message.tokens
    expect(tokens.cache_write_1h > tokens.cache_write_5m > 0, f"usage was {message.body.usage}")


def check_cache_minimum(context):
    """The shortest cached prefix is the price table's `min_cached_tokens`, within 15%."""
    provider = context.provider
    minimum = provider.budget.price.min_cached_tokens
    sample = provider.create_message([create_turn(create_text(minimum))])
    words_per_token = minimum / sample.prompt_tokens

    for factor in (0.85, 1.15):
        text = create_text(round(minimum * factor * words_per_token))
        message = provider.create_message([create_turn(create_block(text, "5m"))])
        is_long_enough = message.prompt_tokens >= minimum
        if is_long_enough != (factor > 1):
            raise NotTested(f"a prompt for {factor:.0%} of {minimum} had {message.prompt_tokens}")
        observation = f"of {message.prompt_tokens} tokens, {message.written_tokens} were written"
        expect((message.written_tokens > 0) == is_long_enough, observation)


def check_look_back(context):
    """A breakpoint finds an entry 19 blocks before it, and not one 20 blocks before it."""
    provider = context.provider
    for distance, is_found in ((19, True), (20, False)):
        text = create_cacheable_text(provider)
        written = write_prefix(provider, [create_turn(create_block(text, "5m"))])
        lines = [f"Line {number}." for number in range(1, distance)]

        message = provider.create_message([create_turn(text, *lines, create_block("End.", "5m"))])

        expect_read(message, written if is_found else 0, f"at a distance of {distance}")


def check_look_back_over_tools(context):
    """Adjacent `tool_use` blocks are one position of the look-back, as are their results."""
    provider = context.provider
    if provider.is_bedrock:
        raise NotTested("it is documented only for the Claude API")
    text = create_cacheable_text(provider)
    tools, exchange = create_tool_exchange(use_count=12)
    written = write_prefix(provider, [create_turn(create_block(text, "5m"))], tools=tools)
    exchange[-1]["content"].append(create_block("Say OK.", "5m"))

    message = provider.create_message([create_turn(text), *exchange], tools=tools)

    expect_read(message, written, "after 12 tool uses and their results")


def check_earlier_markers(context):
    """A read creates the entries of the request's earlier breakpoints for free."""
    provider = context.provider
    text = create_cacheable_text(provider)
    messages = [create_turn(create_block("Say OK.", "5m"))]
    write_prefix(provider, messages, system=[create_block(text)])
    system = [create_block(text, "5m")]

    with_both = provider.create_message(messages, system=system)
    with_earlier = provider.create_message([create_turn("Say yes.")], system=system)

    expect(with_both.written_tokens == 0, f"with both breakpoints, {describe_cache_use(with_both)}")
    expect(with_earlier.read_tokens > 0, f"at the earlier one, {describe_cache_use(with_earlier)}")


def write_two_tiers(provider, **fields):
    """Cache a system prompt and a turn. Return them, with the system prompt's token count."""
    system = [create_block(create_cacheable_text(provider), "5m")]
    turn = create_turn(create_block(create_text(100), "5m"))
    system_tokens = write_prefix(provider, system=system, **fields)
    write_prefix(provider, [turn], system=system, **fields)
    return system, turn, system_tokens


def check_effort_invalidation(context):
    """A change of effort invalidates the cached messages, but not the system prompt."""
    provider = context.provider
    try:
        system, turn, system_tokens = write_two_tiers(provider, output_config={"effort": "low"})
    except Rejected as rejection:
        raise NotTested(f"the model takes no effort: {rejection}") from None

    message = provider.create_message([turn], system=system, output_config={"effort": "medium"})

    expect_read(message, system_tokens, "after the change")


def check_image_invalidation(context):
    """Adding the first image invalidates the cached messages, but not the system prompt."""
    system, turn, system_tokens = write_two_tiers(context.provider)
    turn["content"].append(create_image_block(64))

    message = context.provider.create_message([turn], system=system)

    expect_read(message, system_tokens, "with the image")


def check_refresh(context):
    """A request with `max_tokens: 0` reads the prefix, and has no content and no output tokens."""
    provider = context.provider
    system = [create_block(create_cacheable_text(provider), "5m")]
    written = write_prefix(provider, system=system)

    message = provider.create_message(QUESTION, system=system, max_tokens=0)

    expect_read(message, written, "in the refresh")
    observed = (message.body.content, message.body.stop_reason, message.tokens.output)
    expect(observed == ([], "max_tokens", 0), f"content, stop reason and output were {observed}")


def require_long_waits(context):
    if not context.allows_long_waits:
        raise NotTested("it waits for 7 minutes; pass --long-waits")


def require_expired(provider, system):
    """Skip the check if the unused control entry is still cached, as expiry is then untestable."""
    if provider.create_message(QUESTION, system=system).read_tokens:
        raise NotTested("an unused 5m entry was still cached after 7 minutes")


def check_refresh_renews_ttl(context):
    """A request with `max_tokens: 0` restarts the entry's 5 minutes."""
    require_long_waits(context)
    provider = context.provider
    system, control = ([create_block(create_cacheable_text(provider), "5m")] for _ in range(2))
    write_prefix(provider, system=control)
    written = write_prefix(provider, system=system)

    context.sleep(210)
    provider.create_message(QUESTION, system=system, max_tokens=0)
    context.sleep(210)

    expect_read(provider.create_message(QUESTION, system=system), written, "210 s after a refresh")
    require_expired(provider, control)


def check_1h_marker_on_5m_entry(context):
    """A 1h breakpoint does not lengthen a 5m entry that it reads."""
    require_long_waits(context)
    provider = context.provider
    text, control = create_cacheable_text(provider), create_cacheable_text(provider)
    write_prefix(provider, system=[create_block(control, "5m")])
    written = write_prefix(provider, system=[create_block(text, "5m")])
    system = [create_block(text, "1h")]
    expect_read(provider.create_message(QUESTION, system=system), written, "with a 1h breakpoint")

    context.sleep(420)

    require_expired(provider, [create_block(control, "5m")])
    expect_read(provider.create_message(QUESTION, system=system), 0, "7 minutes later")


CHECKS = [
    check_cache_read,
    check_cache_ttl_split,
    check_cache_minimum,
    check_look_back,
    check_look_back_over_tools,
    check_earlier_markers,
    check_effort_invalidation,
    check_image_invalidation,
    check_refresh,
    check_refresh_renews_ttl,
    check_1h_marker_on_5m_entry,
]
