import pytest

from app.simulator.client import Fault, Settings
from tests.simulator.support import (
    assistant_message,
    build_pdf,
    build_pdf_block,
    build_url_block,
    image_block,
    tool_result_block,
    tool_use_block,
    user_message,
)

ENCRYPT_ENTRY = b"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%b)/U(%b)>>" % (b"o" * 32, b"u" * 32)
ENCRYPTED_PDF = build_pdf().replace(b"/Root", ENCRYPT_ENTRY + b"/Root")


def get_details(error):
    assert error.status_code == 400
    return error.body["error"]["details"]


def test_every_image_over_8000_pixels_is_listed(claude):
    messages = [
        user_message("Look", image_block(8001, 10), image_block(8000, 10)),
        assistant_message(tool_use_block("a")),
        user_message(tool_result_block("a", [image_block(1, 1), image_block(10, 8001)])),
    ]
    assert get_details(claude.create_error(*messages)) == {
        "error_code": "image_dimensions_too_large",
        "max_side_length_pixels": 8000,
        "paths": ["messages.0.content.1", "messages.2.content.0.content.1"],
    }


def test_the_limit_is_2000_pixels_from_the_21st_image_on(claude):
    history = [
        user_message(image_block(2001, 10), image_block(2000, 10)),
        assistant_message(tool_use_block("a")),
    ]
    assert (
        claude.create(
            *history, user_message(tool_result_block("a", [image_block(1, 1)] * 18))
        ).stop_reason
        == "end_turn"
    )
    assert get_details(
        claude.create_error(
            *history, user_message(tool_result_block("a", [image_block(1, 1)] * 19))
        )
    ) == {
        "error_code": "image_dimensions_too_large",
        "max_side_length_pixels": 2000,
        "paths": ["messages.0.content.0"],
    }


def test_an_image_in_a_content_document_is_checked(claude):
    document = {
        "type": "document",
        "source": {"type": "content", "content": [image_block(9000, 1)]},
    }
    paths = get_details(claude.create_error(user_message(document)))["paths"]
    assert paths == ["messages.0.content.0.source.content.0"]


@pytest.mark.parametrize(
    ("block", "expected_message"),
    [
        (image_block(10, 10, "image/jpeg"), "does not match the media type"),
        (image_block(0, 10), "Could not process image"),
        (build_pdf_block(ENCRYPTED_PDF), "password protected"),
        (build_pdf_block(b"%PDF-1.7 truncated"), "not valid"),
    ],
)
def test_unreadable_media_is_listed(claude, block, expected_message):
    error = claude.create_error(user_message("Read", block, block))
    assert expected_message in error.api_message
    assert get_details(error) == {
        "error_code": "media_processing_failed",
        "paths": ["messages.0.content.1", "messages.0.content.2"],
    }


def test_the_page_limit_depends_on_the_model(claude):
    message = user_message(image_block(1, 1), build_pdf_block(build_pdf(100)), image_block(1, 1))
    assert claude.create(message).stop_reason == "end_turn"
    error = claude.create_error(message, model="claude-haiku-4-5")
    assert "maximum of 100" in error.api_message
    assert get_details(error) == {"paths": ["messages.0.content.1"]}


def test_a_url_that_loaded_once_can_fail_later(claude, sim):
    urls = ["https://files.example/a.png", "https://files.example/b.pdf"]
    live_image = build_url_block("https://files.example/c.png")
    message = user_message(
        build_url_block(urls[0]), live_image, build_url_block(urls[1], "document")
    )
    assert claude.create(message).stop_reason == "end_turn"
    sim.configure(Settings(dead_urls=urls))
    assert get_details(claude.create_error(message)) == {
        "error_code": "media_download_failed",
        "paths": ["messages.0.content.0", "messages.0.content.2"],
    }


def test_a_scripted_fault_lists_paths(claude, sim):
    sim.script(Fault(status=400, error_code="file_expired", paths=["messages.0.content.0"]))
    expected = {"error_code": "file_expired", "paths": ["messages.0.content.0"]}
    assert get_details(claude.create_error()) == expected
