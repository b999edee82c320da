"""Runs the Workspace example from its files. Use -s to print the cache hit ratios."""

from app.simulator.client import Reply, tool_use
from tests.examples.demo import get_hit_percentages, start_example
from tests.harness.api import SCOPES

NOTES = "notes/2027-01-04.md"
TASK = {"title": "Book the venue", "source": NOTES}


def test_agent_edits_user_files_and_calls_an_api_with_the_users_token(tenant_env, model, tmp_path):
    api = tenant_env.create_client(
        tenant_env.tenant,
        [*SCOPES, *("files:read", "files:write", "settings:write", "connections:write")],
    )
    files = {f"archive/week-{week}.md": "Nothing new.\n" for week in range(1, 51)}
    files[NOTES] = "# Launch\r\nThe launch is on 3 March.\r\nAnn books the venue.\r\n"
    for path, text in files.items():
        api.call("PUT", f"/v1/files/{path}?user=ann", content=text)
    uses = [
        tool_use("search_files", {"text": "launch"}),
        tool_use("read_file", {"path": NOTES}),
        tool_use("edit_file", {"path": NOTES, "old_text": "3 March", "new_text": "10 March"}),
        tool_use("list_tasks"),
        tool_use("add_task", TASK),
    ]
    model.script(*(Reply(content=[use]) for use in uses), "I moved it, and added the task.")

    def run_list_tasks(user):
        model.script(Reply(content=[tool_use("list_tasks")]), "Here they are.")
        run = api.run("workspace", "What is on my list?", user=user)
        return run, api.open_events(run).read().filter_by_name("tool.completed")[0].data.output

    with start_example(tenant_env, tmp_path, "workspace/tasks_api.py", 8202) as url:
        urls = {"authorize_url": f"{url}/authorize", "token_url": f"{url}/token"}
        api.put("/v1/oauth/providers/tasks", **urls, client_id="demo", hosts=["127.0.0.1"])
        for user in ("ann", "bob"):
            api.put(f"/v1/connections/tasks?user={user}", access_token=f"demo-{user}")
        run = api.run("workspace", "Move the launch to 10 March, and note my tasks.", user="ann")
        (anns_run, anns_tasks), (bobs_run, bobs_tasks) = (
            run_list_tasks("ann"),
            run_list_tasks("bob"),
        )

    assert run.status == "completed"
    assert not any(event.data.get("is_error") for event in api.open_events(run).read())
    edited = api.request("GET", f"/v1/files/{NOTES}?user=ann").text
    assert edited == files[NOTES].replace("3 March", "10 March")
    assert (TASK["title"] in anns_tasks, bobs_tasks) == (True, "[]")
    first_hits, new_session_hits, other_user_hits = (
        get_hit_percentages(api, finished_run) for finished_run in (run, anns_run, bobs_run)
    )
    print(first_hits, new_session_hits, other_user_hits)
    assert len(first_hits) == 6 and first_hits[0] == 0 and min(first_hits[1:]) >= 90
    assert min(new_session_hits) >= 95 and min(other_user_hits) >= 85
