"""Keyset pagination of list endpoints."""

import base64
import json

import pytest


def iter_pages(api, path, **params):
    while True:
        page = api.get(path, **params)
        yield page.data
        if page.next_page is None:
            return
        params["page"] = page.next_page


def test_pages_concatenate_to_the_full_list(api, agent):
    for session in "aaabc":
        api.run(agent, session_id=session)
    for text in "abc":
        api.put("/v1/prompts/own", text=text)

    for path, params in [
        ("/v1/runs", {}),
        ("/v1/sessions", {}),
        ("/v1/sessions/a/messages", {}),
        ("/v1/prompts/own/versions", {}),
        ("/v1/usage/calls", {"order": "recent"}),
        ("/v1/usage/calls", {"order": "cost"}),
    ]:
        all_rows = api.get(path, **params).data
        expected_pages = [all_rows[start : start + 2] for start in range(0, len(all_rows), 2)]
        assert list(iter_pages(api, path, limit=2, **params)) == expected_pages, path


def test_a_new_row_does_not_shift_a_page(api, agent):
    oldest, _ = api.run(agent), api.run(agent)
    page_iterator = iter_pages(api, "/v1/runs", limit=1)
    next(page_iterator)

    api.run(agent)

    assert list(page_iterator) == [[oldest]]


@pytest.mark.parametrize(
    "path", ["/v1/runs?", "/v1/sessions?", "/v1/usage/calls?", "/v1/usage/calls?order=cost&"]
)
def test_forged_cursor_causes_no_server_error(admin, path):
    values = [None, {}, "\0", 10**30, "1e999999", "NaN", "0001-01-01T00:00:00+23:59"]
    keys = [key for value in values for key in (value, [value], [value, "id"])]

    for key in keys:
        page = base64.urlsafe_b64encode(json.dumps(key).encode()).decode()
        assert admin.request("GET", f"{path}page={page}").status_code in (200, 422), key


def test_large_rows_shorten_a_page_and_none_is_skipped(stack, api, agent):
    runs = [api.run(agent, session_id="large") for _ in range(3)]
    ids = [run.id for run in runs]
    stack.sql("UPDATE runs SET output = repeat('a', 3000000) WHERE id = ANY(%s)", [ids])
    text = "json_build_object('type', 'text', 'text', repeat('a', 9000000))"
    stack.sql(
        f"UPDATE messages SET content = json_build_array({text}) "
        "WHERE run_id = %s AND kind = 'input'",
        [ids[1]],
    )

    def list_ids(**params):
        return [[run.id for run in page] for page in iter_pages(api, "/v1/runs", **params)]

    assert list_ids() == list_ids(q="aaa") == [[ids[2], ids[1]], [ids[0]]]
    assert [len(page) for page in iter_pages(api, "/v1/sessions/large/messages")] == [2, 1, 3]


def test_a_replay_of_large_events_is_complete(stack, api, agent):
    run = api.run(agent)
    expected = api.open_events(run).read().names
    stack.sql("UPDATE events SET data = data || repeat(' ', 600000) WHERE run_id = %s", [run.id])

    assert api.open_events(run).read().names == expected
