"""The layout of a PDF's extracted text, which the decoder writes and a search reads."""

import re

EMPTY_PAGE_NOTE = "[This page has no text.]"
PAGE_HEADING = re.compile(r"\[Page \d+ of \d+\]")


def format_page(number: int, page_count: int, text: str) -> str:
    return f"[Page {number} of {page_count}]\n{text or EMPTY_PAGE_NOTE}\n"
