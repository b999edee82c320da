from app.simulator.client import Reply


def search_run_ids(api, **params):
    return [run.id for run in api.get("/v1/runs", **params).data]


def test_runs_are_found_by_text_id_time_status_and_tenant(tenant_env, api, agent, model, admin):
    model.script("Straße 100% ready", "Nothing", Reply(content="", stop_reason="refusal"))
    first = api.run(agent, "  Where is\nmy PARCEL?")
    second = api.run(agent, [{"type": "text", "text": "注文 " + "x" * 300}])
    third = api.run(agent)

    assert (first.title, len(second.title)) == ("Where is my PARCEL?", 200)
    assert (
        search_run_ids(api, q="parcel")
        == search_run_ids(api, q="100%")
        == search_run_ids(api, q="%")
        == [first.id]
    )
    assert search_run_ids(api, q="注文") == search_run_ids(api, q=second.id) == [second.id]
    assert search_run_ids(api, status="failed") == [third.id]
    assert search_run_ids(api, to=first.finished_at) == [first.id]
    assert search_run_ids(admin, tenant=tenant_env.tenant, **{"from": first.finished_at}) == [
        third.id,
        second.id,
    ]
    assert (
        search_run_ids(tenant_env.create_client(), q=first.id)
        == search_run_ids(tenant_env.create_client(), tenant=tenant_env.tenant)
        == []
    )
    messages = admin.get(f"/v1/runs/{first.id}/messages").data
    assert [m.content[0].text for m in messages] == ["  Where is\nmy PARCEL?", "Straße 100% ready"]


def test_search_continues_after_a_page_with_no_match(stack, api, agent):
    old = api.run(agent, "Needle")
    stack.sql(
        """INSERT INTO runs SELECT copy.* FROM runs, generate_series(1, 20500) n,
        json_populate_record(runs, json_build_object(
            'id', id || n, 'position', n + 1, 'title', 'Hay', 'output', 'Hay')) copy
        WHERE runs.id = %s""",
        [old.id],
    )

    first = api.get("/v1/runs", q="needle")
    second = api.get("/v1/runs", q="needle", page=first.next_page)

    stack.sql("DELETE FROM runs WHERE session_id = %s RETURNING 1", [old.session_id])
    assert (first.data, [run.id for run in second.data], second.next_page) == ([], [old.id], None)
