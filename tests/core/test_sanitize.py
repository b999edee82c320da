"""Property tests of the sanitization of external content."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.sanitize import clean_json, clean_text, dumps

fast_settings = settings(derandomize=True, database=None, deadline=None, max_examples=60)

UNSTORABLE = "\0\ud800\udbff\udc00\udfff"

texts = st.lists(st.sampled_from(f'{UNSTORABLE}a"\\é\ud7ff\ue000🚲\u2028'), max_size=6).map("".join)
numbers = st.integers() | st.just(10**40) | st.floats(allow_nan=False, allow_infinity=False)
documents = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@fast_settings
@given(texts)
def test_only_unstorable_characters_are_replaced(text):
    assert clean_text(text) == "".join("\ufffd" if c in UNSTORABLE else c for c in text)


@fast_settings
@given(documents)
def test_a_clean_document_survives_storage_byte_for_byte(document):
    stored = dumps(clean_json(document)).encode()

    assert dumps(clean_json(json.loads(stored))).encode() == stored
    assert b"\\u0000" not in stored
