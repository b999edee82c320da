"""Property tests of the filter that removes secrets from a text stream."""

from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.agents.canary import PromptSecrets, StreamingSecretFilter
from app.core.errors import RunFailed
from app.core.ids import generate_secret

fast_settings = settings(derandomize=True, database=None, deadline=None, max_examples=100)

SECRETS = PromptSecrets(canary="zq0123456789abcdef0123", salt="zq01fedcba9876543210fe")

near_misses = st.sampled_from(["z", "Z", "zq", "zq01", SECRETS.canary[:-1], SECRETS.salt[:-1]])
safe_texts = st.lists(near_misses | st.text("xyzq İß🚲", max_size=4), max_size=6).map("".join)
case_functions = st.sampled_from([str.lower, str.upper])
split_points = st.lists(st.integers(0, 80), max_size=30)


def filter_chunks(text, split_points):
    secret_filter = StreamingSecretFilter(SECRETS)
    for start, end in pairwise([0, *sorted(split_points), None]):
        yield secret_filter.feed(text[start:end])
    yield secret_filter.flush()


@fast_settings
@given(safe_texts, split_points)
def test_text_without_secrets_is_unchanged_for_any_chunking(text, split_points):
    assert "".join(filter_chunks(text, split_points)) == text


@fast_settings
@given(safe_texts, case_functions, safe_texts, split_points)
def test_salt_is_removed_for_any_chunking(before, change_case, after, split_points):
    assert (
        "".join(filter_chunks(before + change_case(SECRETS.salt) + after, split_points))
        == before + after
    )


@fast_settings
@given(safe_texts, case_functions, safe_texts, split_points)
def test_no_part_of_the_canary_is_emitted_for_any_chunking(
    before, change_case, after, split_points
):
    emitted = ""

    with pytest.raises(RunFailed):
        for chunk in filter_chunks(before + change_case(SECRETS.canary) + after, split_points):
            emitted += chunk

    assert before.startswith(emitted)


def test_ordinary_text_is_not_buffered():
    assert StreamingSecretFilter(SECRETS).feed("A lazy zebra") == "A lazy zebra"


def test_a_secret_begins_with_its_only_z():
    assert all(generate_secret().rfind("z") == 0 for _ in range(100))
