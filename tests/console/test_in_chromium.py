"""Console tests in Chromium. Any script error or Content Security Policy violation fails them."""

import re

import pytest
from playwright.sync_api import expect

from app.simulator.client import Fault, Limits, Reply, filler, text, tool_use
from tests.console.support import XSS_PAYLOAD
from tests.harness import MODEL, generate_unique_id
from tests.harness.browser import launch_chromium, open_page


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, admin):
    with open_page(browser, base_url=admin.url) as page:
        yield page


def sign_in(page, key, path):
    page.goto(path)
    page.keyboard.type(key)
    page.keyboard.press("Enter")
    page.wait_for_url(f"**{path}")


@pytest.fixture
def send_message(page, api):
    def send_message(agent, message="Hello"):
        sign_in(page, api.key, f"/console/playground?agent={agent}")
        page.get_by_label("Message").fill(message)
        page.keyboard.press("Enter")

    return send_message


def test_text_streams_and_a_reload_resumes_it(page, send_message, api, agent, model):
    pause = {"fault": Fault(kind="hang"), "fault_after": 2}
    model.script(Reply(content=[text("One ", "two ", "three")], **pause))
    send_message(agent, "Count\nfor me")
    expect(page.locator(".step .text")).to_have_text("One two")

    page.reload()

    expect(page.locator(".said")).to_have_text("Count for me")
    expect(page.locator(".step .text")).to_have_text("One two")
    model.release()
    expect(page.locator(".state")).to_contain_text("Completed")
    expect(page.locator(".step .text")).to_have_text("One two three")
    (call,) = api.calls()
    expect(page.locator(".receipt")).to_contain_text(
        f"0 read {call.cache_write_tokens} written {call.input_tokens} fresh "
        f"{call.output_tokens} output ${call.cost_usd:.4f}"
    )
    assert page.evaluate("[document.cookie, localStorage.length, sessionStorage.length]") == [
        "",
        0,
        0,
    ]


def test_a_stall_counts_down_and_names_its_bucket(page, send_message, api, agent, model):
    model.set_limits(Limits(input_tokens_per_minute=6000))
    api.run(agent, filler(5500))

    send_message(agent, filler(5000, seed=2))

    expect(page.locator(".stall")).to_contain_text("Waiting for the input-token bucket")
    timer = page.get_by_role("timer")
    earlier = timer.inner_text()
    expect(timer).not_to_have_text(earlier)
    seconds_before, seconds_after = (
        re.fullmatch(r"about (\d+) s left", t)[1] for t in (earlier, timer.inner_text())
    )
    assert int(seconds_after) < int(seconds_before)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator(".state")).to_contain_text("Cancelled")
    expect(page.locator(".stall")).to_have_count(0)


def test_tool_approval_and_result_forms_work_and_escape_html(
    page, send_message, tenant_env, model, refund
):
    client_tool = {"type": "client", "name": "ask", "input_schema": {"type": "object"}}
    agent = tenant_env.put_agent(
        tools=[refund.set_default_response(XSS_PAYLOAD).tool(approval=True), client_tool]
    )
    tool_input = {"why": XSS_PAYLOAD, "order": 2**60 + 1, "usd": "\u202e001\U000e0041"}
    uses = [tool_use("refund", tool_input), tool_use("ask", {"for": "a colour"})]
    model.script(Reply(content=[XSS_PAYLOAD, *uses]), "Done")
    send_message(agent, XSS_PAYLOAD)

    approval_request, result_request = (
        page.locator(".tool").nth(n).locator(".request pre") for n in (0, 1)
    )
    expect(approval_request).to_contain_text(str(tool_input["order"]))
    expect(approval_request).to_contain_text(r'"\u202e001\udb40\udc41"')
    expect(result_request).to_contain_text("a colour")
    page.get_by_role("button", name="Approve").click()
    page.get_by_label("Result").fill("Blue")
    page.get_by_role("button", name="Send the result").click()

    expect(page.locator(".step .text")).to_have_text([XSS_PAYLOAD, "Done"])
    expect(page.locator(".tool [data-slot=output]")).to_have_text([XSS_PAYLOAD, "Blue"])
    page.locator("summary").first.click()
    expect(page.locator(".tool [data-slot=output]").first).to_be_visible()
    expect(page.locator("main img, main script, .request")).to_have_count(0)
    assert [call.json for call in refund.calls] == [tool_input]


def test_operator_selects_a_tenant_and_one_of_its_agents(page, admin, tenant_env, api):
    api.put("/v1/prompts/own", text="Ours")
    api.put("/v1/agents/0-own", prompt="own", models=[MODEL])
    sign_in(page, admin.key, "/console/playground?tenant=typo")  # An unknown tenant id.
    page.get_by_label("Message").fill("Not lost")

    page.get_by_label("Chat as tenant").fill(tenant_env.tenant)
    page.keyboard.press("Tab")

    expect(page.locator("#agent option[value='0-own']")).to_be_attached()
    expect(page.get_by_label("Message")).to_have_value("Not lost")


def test_agent_menu_tracks_the_selected_tenant(page, admin, tenant_env, agent):
    first = generate_unique_id("0-first")
    admin.put(f"/v1/admin/tenants/{first}")
    api = tenant_env.create_client(first)
    api.put("/v1/prompts/own", text="Ours")
    api.put("/v1/agents/0-own", prompt="own", models=[MODEL])
    sign_in(page, admin.key, "/console/playground")
    tenant, own = page.locator("[name=tenant]"), page.locator("#agent option[value='0-own']")
    # With many tenants, the control is a text input instead of a select.
    set_tenant = tenant.select_option if tenant.input_value() else tenant.fill
    if not tenant.input_value():
        set_tenant(first)

    page.locator("[name=agent]").focus()

    expect(own).to_be_attached()
    page.evaluate("document.querySelector('[name=agent]').value = '0-own'")
    select_count = page.locator("select[name=agent]").count()

    set_tenant(tenant_env.tenant)
    tenant.blur()

    expect(own).to_have_count(0)
    assert page.locator("select[name=agent]").count() == select_count


def test_stopped_reply_shows_a_discard_notice(page, send_message, agent, model):
    model.script(Reply(content=[text("One ", "two")], fault=Fault(kind="hang"), fault_after=1))
    send_message(agent)
    expect(page.locator(".step .text")).to_have_text("One")

    page.get_by_role("button", name="Stop").click()

    expect(page.locator(".steps")).to_contain_text("An unfinished reply was discarded.")
    expect(page.locator(".step")).to_have_count(0)


def test_code_in_a_right_to_left_reply_is_rendered_in_order(page, send_message, agent, model):
    model.script("שלום\nrun();")
    send_message(agent)
    expect(page.locator(".state")).to_contain_text("Completed")

    left_offsets = page.locator(".step .text").evaluate(
        """(text) => (text.normalize(), [..."run();"].map((_, n) => {
          const letter = new Range();
          letter.setStart(text.firstChild, 5 + n);
          letter.setEnd(text.firstChild, 6 + n);
          return letter.getBoundingClientRect().left;
        }))"""
    )

    assert left_offsets == sorted(set(left_offsets))


def test_failed_form_submission_keeps_its_input(page, api):
    api.put("/v1/prompts/shop", text="First")
    sign_in(page, api.key, "/console/prompts/shop")
    page.get_by_role("textbox").fill("Mine\nfor {{name}}")
    api.put("/v1/prompts/shop", text="Theirs")

    page.get_by_role("button", name="Save").click()

    expect(page.get_by_role("alert")).to_contain_text("Someone saved version 2")
    expect(page.get_by_role("textbox")).to_have_value("Mine\nfor {{name}}")
    page.get_by_role("button", name="Save mine as version 3").click()
    expect(page.locator(".news")).to_contain_text("looks like a placeholder")
    assert api.get("/v1/prompts/shop").spec.text == "Mine\nfor {{name}}"


def test_tenant_and_key_can_be_created_by_keyboard(page, admin):
    def activate_by_keyboard(name):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.innerText") == name:
                return page.keyboard.press("Enter")
        pytest.fail(f"Tab never reaches {name}")

    tenant = generate_unique_id("tenant")
    sign_in(page, admin.key, "/console/tenants")

    activate_by_keyboard("Skip to the content")
    activate_by_keyboard("New tenant")
    page.keyboard.type(f"{tenant}\n")
    expect(page.get_by_role("heading", level=1)).to_have_text(tenant)
    activate_by_keyboard("New key")
    page.keyboard.type("Backend\n")

    key = page.locator(".news code").inner_text()
    assert admin.with_key(key).get("/v1/me").tenant_id == tenant
    page.reload()
    assert key not in page.content()


def test_bucket_levels_update_without_a_reload(page, admin, tenant_env, api, agent, model):
    sign_in(page, admin.key, "/console/capacity")
    model.set_limits(Limits(input_tokens_per_minute=66_000))

    api.run(agent)

    expect(page.locator("section", has_text=tenant_env.account.id)).to_contain_text(
        "of 66,000 a minute"
    )


def test_run_page_updates_until_the_run_finishes(page, api, agent, model):
    model.script(Fault.rate_limit(retry_after=60))
    run = api.wait_for(api.start_run(agent), "stalled")
    sign_in(page, api.key, "/console/runs?status=stalled")
    page.get_by_role("link", name="Hello").click()
    expect(page.locator(".stall")).to_be_visible()

    api.cancel(run)

    expect(page.locator(".heading .badge")).to_have_text("cancelled")
    expect(page.locator("[data-live], .stall")).to_have_count(0)


def test_every_page_fits_a_mobile_viewport_and_keeps_the_theme(page, admin, api, agent):
    run = api.run(agent, "Unbroken" * 40, user="u" * 200)
    page.set_viewport_size({"width": 375, "height": 700})
    sign_in(page, admin.key, f"/console/runs/{run.id}")
    page.get_by_role("button", name="theme").click()
    menu = [link.get_attribute("href") for link in page.locator(".sidebar nav a").all()]

    for path in [f"/console/runs/{run.id}", f"/console/agents/{agent}", *menu]:
        assert page.goto(path).ok
        layout_script = (
            "[document.documentElement.scrollWidth, getComputedStyle(document.body).colorScheme]"
        )
        assert page.evaluate(layout_script) == [375, "dark"], path
