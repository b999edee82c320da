"""Runs the HTML example from docs/frontends.md in Chromium."""

import re
from pathlib import Path

from playwright.sync_api import expect

from app.simulator.client import Fault, Reply
from tests.auth.end_users.support import create_backend_client
from tests.harness import generate_unique_id
from tests.harness.browser import launch_chromium, open_page

FRONTENDS_DOC = Path(__file__).parents[3] / "docs/frontends.md"


def test_page_streams_through_a_stall_and_token_expiry(tenant_env, agent, model, tools):
    backend, reply_text = create_backend_client(tenant_env), "<b>Bold</b> " + "and so on " * 20
    backend.put("/v1/settings", cors_origins=[tools.url])
    token_endpoint = tools.add(
        path="/token",
        body=lambda _: backend.post("/v1/tokens", user="ada", agents=[agent], ttl_seconds=2),
    )
    html = re.search(r"```html\n(.*?)```", FRONTENDS_DOC.read_text(), re.DOTALL)[1]
    html = html.replace("https://warmloop.example.com", backend.url).replace("assistant", agent)
    site = tools.add(generate_unique_id("page"), html, headers={"Content-Type": "text/html"})
    model.script(
        Fault.rate_limit(retry_after=1),
        Reply(content=reply_text, fault=Fault(kind="hang"), fault_after=3),
    )

    with launch_chromium() as browser, open_page(browser) as page:
        page.goto(site.url)
        page.get_by_label("Message").fill("Hello")
        page.keyboard.press("Enter")

        expect(page.get_by_role("status")).to_contain_text("Waiting")
        expect(page.locator("#answer")).to_contain_text("<b>")
        token_endpoint.wait_for_calls(3)  # Tokens to start the run, stream it and reconnect.
        model.release()
        expect(page.get_by_role("status")).to_have_text("Done")
        assert page.locator("#answer").text_content() == reply_text
