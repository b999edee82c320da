"""The playground, runs and approvals."""

import pytest

from app.console.client import PAGE_SIZE
from app.console.run_summary import explain_cost, explain_latency
from app.simulator.client import Fault, Reply, filler, tool_use
from tests.console.support import XSS_PAYLOAD


def test_operator_runs_the_playground_as_a_tenant(operator, tenant_env, api, agent):
    page = operator.get("/console/playground", tenant=tenant_env.tenant)
    chat = {"tenant": tenant_env.tenant, "agent": agent, "user": "ann"}

    turn = operator.submit(page, "/console/playground", input="Two\r\nlines", **chat)

    (run,) = api.get("/v1/runs").data
    assert (api.wait_for(run).status, run.user) == ("completed", "ann")
    assert turn.find_all("article")[0]["data-run"] == f"/console/runs/{run.id}"
    operator.submit(page, "/console/playground", input="Again", **chat)
    audit_entries = tenant_env.admin.get("/v1/admin/audit").data
    assert [entry.path for entry in audit_entries].count(
        f"/v1/admin/tenants/{tenant_env.tenant}/tokens"
    ) == 1
    assert "Two\nlines" in operator.get(turn.response.headers["content-location"]).source


def test_operator_playground_infers_tenant_from_session(operator, tenant_env, api, agent):
    run = api.run(agent)

    page = operator.get("/console/playground", agent=agent, session=run.session_id)

    assert page.get_form("").fields["tenant"] == [tenant_env.tenant]


def test_event_stream_matches_the_api(console, api, agent):
    run = api.run(agent)
    after = {"Last-Event-ID": "2"}

    proxied = console.http.get(f"/console/runs/{run.id}/events", headers=after)

    assert proxied.text == api.request("GET", f"/v1/runs/{run.id}/events", headers=after).text
    assert "run.completed" in proxied.text
    assert "run.created" not in proxied.text


def test_rejected_playground_message_shows_the_error(console, operator, agent):
    page = console.get("/console/playground")

    assert (
        "no agent 'typo'"
        in console.submit(page, "/console/playground", agent="typo", input="Hi").text
    )
    assert "blank" in console.submit(page, "/console/playground", agent=agent, input=" ").text
    assert "no tenant 'typo'" in operator.get("/console/playground", tenant="typo").text


def test_runs_are_searchable_by_text_and_filters(console, operator, tenant_env, api, agent):
    assert "No runs yet" in console.get("/console/runs").text
    parcel, invoice = api.run(agent, "My parcel is late", user="ann"), api.run(agent, "An invoice")

    def search_run_ids(client=console, **query):
        return [
            link.rpartition("/")[2]
            for link in client.get("/console/runs", **query).list_links("/console/runs/")
        ]

    assert search_run_ids(period="1h", status="completed") == [invoice.id, parcel.id]
    assert (
        search_run_ids(q="parcel")
        == search_run_ids(user="ann")
        == search_run_ids(q=parcel.id)
        == [parcel.id]
    )
    assert search_run_ids(operator, tenant=tenant_env.tenant) == [invoice.id, parcel.id]
    assert "No run matches" in console.get("/console/runs", status="failed").text


def test_a_search_ignores_case_in_any_script(console, api, agent):
    run = api.run(agent, "Привет, ÉCOLE")

    assert console.get("/console/runs", q="привет, école").list_links("/console/runs/") == [
        f"/console/runs/{run.id}"
    ]


def test_the_next_page_keeps_the_search(console, api, agent):
    api.run(agent, "Another user's")
    runs = [api.start_run(agent, user="ann") for _ in range(PAGE_SIZE + 1)]

    first = console.get("/console/runs", user="ann")
    second = console.get(first.find_all("a", rel="next")[0]["href"])

    assert len(first.list_links("/console/runs/")) == PAGE_SIZE
    assert second.list_links("/console/runs/") == [f"/console/runs/{runs[0].id}"]


def test_run_page_explains_latency_and_cost(console, api, agent, model):
    model.script(Fault.rate_limit("output_tokens", retry_after=1), "Short")
    run = api.run(agent, filler(5000))

    page = console.get(f"/console/runs/{run.id}")

    assert "stalled, waiting for the output-token bucket, under the provider's rate" in page.text
    assert f"Why it cost ${run.cost_usd:.4f}" in page.text
    assert "was for writing to the cache" in page.text
    assert page.find_all("li", **{"class": "span-stall"})


def test_a_failed_run_shows_its_error(console, api, agent, model):
    model.script(Fault(status=400, message="No such thing"))
    run = api.run(agent)

    text = console.get(f"/console/runs/{run.id}").text

    assert run.error.message in text
    assert "Nothing has been billed" in text


def test_run_page_renders_without_usage_scope_or_after_event_expiry(
    stack, open_console, tenant_env, api, agent
):
    run = api.run(agent)
    reader, path = (
        open_console(tenant_env.create_client(tenant_env.tenant, ["runs:read"]).key),
        f"/console/runs/{run.id}",
    )
    assert "of the cost" in reader.get(path).text
    assert "sub-agents" not in reader.get(path).text

    stack.sql("DELETE FROM events WHERE run_id = %s", [run.id])

    assert "events have expired" in reader.get(path).text
    assert run.output in reader.get(path).text


def test_user_and_model_text_is_html_escaped(operator, tenant_env, api, refund, model):
    agent = tenant_env.put_agent(tools=[refund.tool(approval=True)])
    model.script(XSS_PAYLOAD, Reply(content=[tool_use("refund", {"why": XSS_PAYLOAD})]))
    run = api.run(agent, XSS_PAYLOAD, user=XSS_PAYLOAD)
    api.wait_for(api.start_run(agent, user=XSS_PAYLOAD), "waiting")
    params = {"tenant": tenant_env.tenant, "by": "user", "session": run.session_id}

    for name in ("runs", f"runs/{run.id}", "usage", "playground", "approvals"):
        page = operator.get(f"/console/{name}", **params)
        assert XSS_PAYLOAD in page.text or name == "approvals", name
        assert not page.find_all("img", src="x"), name
        assert all(script.get("src") for script in page.find_all("script")), name


def test_approvals_page_escapes_bidi_and_invisible_characters(
    console, tenant_env, api, model, refund
):
    model.script(Reply(content=[tool_use("refund", {"usd": "\u202e001\U000e0041", "to": "שרה"})]))
    api.wait_for(api.start_run(tenant_env.put_agent(tools=[refund.tool(approval=True)])), "waiting")

    assert r'"\u202e001\udb40\udc41", "to": "שרה"' in console.get("/console/approvals").text


@pytest.mark.parametrize(("decision", "call_count"), [("approve", 1), ("deny", 0)])
def test_approvals_page_submits_decisions(
    console, api, approval_agent, refund, decision, call_count
):
    run = api.wait_for(api.start_run(approval_agent), "waiting")
    action, page = (
        f"/console/approvals/{api.list_approvals()[0].id}",
        console.get("/console/approvals"),
    )
    assert '"usd": 5' in page.text

    assert console.submit(page, action, decision=decision).status == 200

    assert (api.wait_for(run).output, len(refund.calls)) == ("Done", call_count)
    assert "Nothing waits" in console.get("/console/approvals").text
    other = "deny" if call_count else "approve"
    assert "has been decided" in console.submit(page, action, decision=other).text


def test_cancel_button_requires_write_scope(open_console, tenant_env, console, api, approval_agent):
    run = api.wait_for(api.start_run(approval_agent), "waiting")
    reader = open_console(tenant_env.create_client(tenant_env.tenant, ["runs:read"]).key)
    path = f"/console/runs/{run.id}"

    assert f"{path}/cancel" not in reader.get(path).source
    assert not reader.get(path).find_all("button", value="approve")
    console.submit(console.get(path), f"{path}/cancel")
    assert api.get_run(run).status == "cancelled"


def build_span(kind, label, duration_ms):
    return {"kind": kind, "label": label, "duration_ms": duration_ms, "details": {}}


def test_latency_is_attributed_to_the_tool_with_highest_total_duration():
    spans = [
        build_span("tool", "search", 3000),
        build_span("tool", "fetch", 2500),
        build_span("tool", "fetch", 2500),
    ]
    timeline = {"duration_ms": 10_000, "totals_ms": {"model": 2000, "tool": 8000}, "spans": spans}

    assert (
        explain_latency(timeline)
        == "80% of the time, 8.0 s, was spent in tools, waiting mostly for fetch."
    )


def test_cost_is_attributed_to_subagents_and_cache_misses():
    call = {"cost_usd": 1, "miss_cause": "expired", "lost_usd": 0.5, "saved_usd": 0}
    timeline = {"calls": [call], "costs_usd": {"cache_write": 0.75, "output": 0.25}}

    assert explain_cost({"cost_usd": 4}, timeline) == (
        "75% of the cost, $3.00, was for sub-agents. "
        "Cache misses added $0.5000, mostly from an expired cache."
    )
