"""Assumptions about thinking blocks. Each docstring states one."""

from functools import cache

from app.simulator.catalog import get_model
from tests.live.prompts import PUZZLE, create_turn
from tests.live.provider import Rejected
from tests.live.results import NotTested, Violated, expect

SYSTEM = "You solve puzzles."
MAX_TOKENS = 3000


def get_thinking(model):
    """Return the `thinking` parameter that turns thinking on."""
    if "adaptive" in get_model(model).thinking_types:
        return {"type": "adaptive"}
    return {"type": "enabled", "budget_tokens": 1024}


def has_thinking(message):
    return any(block.type.endswith("thinking") for block in message.body.content)


def send_turns(provider, turns, system=SYSTEM):
    thinking = get_thinking(provider.model)
    return provider.create_message(turns, system=system, thinking=thinking, max_tokens=MAX_TOKENS)


@cache
def create_conversation(provider):
    """Return two puzzles, each answered with thinking, and a last question."""
    turns = []
    for lower_bound in (1000, 5000):
        turns.append(create_turn(PUZZLE.format(lower_bound)))
        message = send_turns(provider, turns)
        if not has_thinking(message) or message.body.stop_reason != "end_turn":
            kinds = [block.type for block in message.body.content]
            raise NotTested(f"the model answered with {kinds} and {message.body.stop_reason}")
        turns.append(create_turn(*message.body.content, role="assistant"))
    return (*turns, create_turn("Say OK."))


def check_thinking_replay(context):
    """Replies are accepted back with their thinking blocks."""
    send_turns(context.provider, create_conversation(context.provider))


def check_thinking_prefix_binding(context):
    """After a change of system prompt, thinking is rejected from Fable 5.1 and version 5.5 on."""
    provider = context.provider
    turns = create_conversation(provider)
    is_bound = get_model(provider.model).binds_thinking_to_prefix
    try:
        send_turns(provider, turns, system="You solve riddles.")
    except Rejected as rejection:
        expect(is_bound, f"{provider.model} rejected it: {rejection}")
    else:
        expect(not is_bound, f"{provider.model} accepted it")


def check_oldest_thinking_omitted(context):
    """The oldest thinking blocks may be left out."""
    question, answer, *later_turns = create_conversation(context.provider)
    text = [block for block in answer["content"] if block["type"] == "text"]

    send_turns(context.provider, [question, create_turn(*text, role="assistant"), *later_turns])


def check_default_thinking(context):
    """Without a `thinking` parameter, models from version 5 on think, and earlier ones do not."""
    provider = context.provider
    turns = [create_turn(PUZZLE.format(2000))]

    message = provider.create_message(turns, max_tokens=MAX_TOKENS)

    if has_thinking(message) != (get_model(provider.model).version >= (5, 0)):
        raise Violated(f"the reply had {[block.type for block in message.body.content]}")


CHECKS = [
    check_thinking_replay,
    check_thinking_prefix_binding,
    check_oldest_thinking_omitted,
    check_default_thinking,
]
