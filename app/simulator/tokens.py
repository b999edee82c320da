"""A deterministic tokenizer. As in a real one, the bytes per token vary with the content."""

import random
import re

import orjson

# Each is one token, with or without a space before it.
_WORDS = re.findall(
    r"\w+",
    "the a of to in is it on we and for that with from each when then order team plan note week "
    "item price stock draft review report client ticket budget window record change sends keeps",
)
_LONG_WORDS = "|".join(word for word in _WORDS if len(word) > 5)

_TOKEN = re.compile(
    rf"[ ]?(?:{_LONG_WORDS})"
    r"""
    | [ ]?[A-Za-z][a-z]{1,4}        # a short word, or a piece of a long one
    | [ ]?[A-Z]{1,3} | [ ]?[a-z]
    | [0-9]{1,3}
    | [ ]?[!-/:-@\[-`{-~]{1,2}      # punctuation
    | [ ]?[\u00c0-\u07ff]{1,2}      # accented Latin, Greek, Cyrillic, Hebrew, Arabic
    | \s{1,8}
    | .                             # any other script, a character at a time
    """,
    re.VERBOSE | re.DOTALL,
)


def split_tokens(text: str) -> list[str]:
    """Split `text` into tokens whose concatenation is `text`."""
    return _TOKEN.findall(text)


def count_tokens(text: str) -> int:
    return len(split_tokens(text))


def count_json_tokens(value: object) -> int:
    return count_tokens(orjson.dumps(value).decode())


def filler(tokens: int, seed: int | str = 0) -> str:
    """Return text of exactly `tokens` tokens, deterministic for a given `seed`."""
    return " ".join(random.Random(seed).choices(_WORDS, k=tokens))
