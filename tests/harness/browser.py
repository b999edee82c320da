"""A real Chromium, driven by Playwright. Tests are skipped if it is not installed.

    with chromium() as browser, open_page(browser) as page:
        page.goto(url)

Playwright keeps an event loop running in this thread, so `asyncio.run` fails inside the block.
Use at most module scope for a browser fixture, not session scope.
"""

import shutil
from contextlib import closing, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

_TIMEOUT_MS = 20_000
_FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


@contextmanager
def launch_chromium():
    executable = shutil.which("chromium") or pytest.skip("needs `chromium` on PATH")
    expect.set_options(timeout=_TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=executable, args=_FLAGS)) as browser,
    ):
        yield browser


@contextmanager
def open_page(browser, **options):
    """Yield a page in a new browser context. `options` are passed to Playwright's `new_context`.

    An uncaught exception in the page, or an error in its console, fails the test. This includes
    content security policy violations, but not HTTP error responses.
    """
    errors = []

    def record_error(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            errors.append(message.text)

    with closing(browser.new_context(**options)) as context:
        context.set_default_timeout(_TIMEOUT_MS)
        context.on("console", record_error)
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        yield context.new_page()
    assert not errors, errors
