"""Prompts and agents are immutable versions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import MODEL, ApiError, generate_unique_id


@pytest.fixture
def prompt():
    return f"/v1/admin/prompts/{generate_unique_id('prompt')}"


def test_only_new_content_makes_a_version(admin, prompt):
    saved = [admin.put(prompt, text=text) for text in ("One", "One", "Two", "One")]

    assert [(s.version, s.changed) for s in saved] == [(1, True), (1, False), (2, True), (3, True)]
    history = admin.get(f"{prompt}/versions").data
    assert [(v.version, v.spec.text) for v in history] == [(3, "One"), (2, "Two"), (1, "One")]
    assert admin.get(prompt, version=2).spec.text == "Two"
    assert admin.request("GET", prompt, params={"version": 4}).status_code == 404


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"reason": {}, "verdict": {}}, {"verdict": {}, "reason": {}}),
        ({"a": {"const": 1}}, {"a": {"const": True}}),
    ],
    ids=["order", "type"],
)
def test_any_change_that_the_model_would_see_makes_a_version(
    tenant_env, admin, tools, before, after
):
    id = generate_unique_id("agent")
    lookup = tools.add()

    for properties in (before, after):
        schema = {"type": "object", "properties": properties}
        tenant_env.put_agent(id, tools=[lookup.tool(input_schema=schema)])

    assert admin.get(f"/v1/admin/agents/{id}").version == 2


def test_saving_an_agent_as_read_creates_no_version(tenant_env, admin, tools):
    path = f"/v1/admin/agents/{tenant_env.put_agent(tools=[tools.add().tool(), {'type': 'clock'}])}"

    assert admin.put(path, **admin.get(path).spec).changed is False


def test_a_diff_shows_what_changed(tenant_env, admin, agent, prompt):
    for text in ("Same\nOld", "Same\nNew"):
        admin.put(prompt, text=text)
    tenant_env.put_agent(agent, max_steps=7)

    assert admin.get(f"{prompt}/diff").diff.endswith(" Same\n-Old\n+New\n")
    assert admin.get(f"{prompt}/diff", **{"from": 2, "to": 1}).diff.endswith("-New\n+Old\n")
    assert "-max_steps: 100\n+max_steps: 7\n" in admin.get(f"/v1/admin/agents/{agent}/diff").diff


@pytest.mark.parametrize(("change_interval", "removed_count"), [(500, 20), (2, 10_000)])
def test_long_text_with_many_changes_is_diffed_as_replaced(
    admin, prompt, change_interval, removed_count
):
    admin.put(prompt, text="\n".join(f"a{n}" for n in range(10_000)))
    admin.put(prompt, text="\n".join(f"{'ab'[n % change_interval == 0]}{n}" for n in range(10_000)))

    assert admin.get(f"{prompt}/diff").diff.count("\n-a") == removed_count


def test_a_page_of_large_versions_ends_early(admin, prompt):
    for letter in "abc":
        admin.put(prompt, text=letter * 3_000_000)

    first_page = admin.get(f"{prompt}/versions")
    second_page = admin.get(f"{prompt}/versions", page=first_page.next_page)

    assert [[entry.version for entry in page.data] for page in (first_page, second_page)] == [
        [3, 2],
        [1],
    ]
    assert second_page.next_page is None


def test_stale_edit_is_rejected(admin, prompt):
    def put_if_match(text, etag):
        return admin.request("PUT", prompt, json={"text": text}, headers={"If-Match": etag})

    assert put_if_match("Too early", "*").status_code == 412
    admin.put(prompt, text="One")
    etag = admin.request("GET", prompt).headers["ETag"]

    with ThreadPoolExecutor(4) as pool:
        statuses = pool.map(lambda text: put_if_match(text, etag).status_code, "abcd")

    assert (sorted(statuses), admin.get(prompt).version) == ([200, 412, 412, 412], 2)


def test_simultaneous_edits_each_get_a_version(admin, prompt):
    with ThreadPoolExecutor(6) as pool:
        versions = pool.map(lambda text: admin.put(prompt, text=text).version, "abcdef")

    assert sorted(versions) == [1, 2, 3, 4, 5, 6]


def test_archived_agent_rejects_runs_until_it_is_saved_again(tenant_env, admin, api, agent):
    admin.post(f"/v1/admin/agents/{agent}/archive")

    with pytest.raises(ApiError) as exc_info:
        api.start_run(agent)

    assert (exc_info.value.status, exc_info.value.code) == (409, "agent_archived")
    assert api.run(tenant_env.put_agent(agent)).status == "completed"


def test_tenant_cannot_read_or_change_shared_agents_and_prompts(admin, api, agent):
    shared = admin.get(f"/v1/admin/agents/{agent}")

    for path in (f"/v1/agents/{agent}", f"/v1/prompts/{agent}"):
        assert api.request("GET", path).status_code == 404
        assert api.request("POST", f"{path}/archive").status_code == 404
    api.put(f"/v1/agents/{agent}", prompt=agent, models=[MODEL], max_steps=1)

    assert admin.get(f"/v1/admin/agents/{agent}") == shared
