"""Prompts and agents."""

import pytest

from tests.console.support import XSS_PAYLOAD
from tests.harness import MODEL, generate_unique_id

PROMPTS, AGENTS = "/console/prompts", "/console/agents"


@pytest.fixture
def prompt_path(api):
    api.put("/v1/prompts/shop", text="Be brief.\nBe kind.")
    return f"{PROMPTS}/shop"


def get_stored_prompt(api, path="/v1/prompts/shop"):
    current = api.get(path)
    return current.version, current.spec.get("text")


def test_a_new_prompt_and_agent_can_be_run(console, api):
    created = console.submit(console.get(f"{PROMPTS}/_new"), PROMPTS, id="shop", text="Één\r\n二")
    definition = f"prompt: shop\r\nmodels: [{MODEL}]\r\ndescription: no"
    console.submit(console.get(f"{AGENTS}/_new"), AGENTS, id="clerk", text=definition)

    assert created.response.headers["location"] == f"{PROMPTS}/shop"
    assert get_stored_prompt(api) == (1, "Één\n二")
    assert api.get("/v1/agents/clerk").spec.description == "no"


def test_create_does_not_overwrite_an_existing_prompt(console, api, prompt_path):
    result = console.submit(console.get(f"{PROMPTS}/_new"), PROMPTS, id="shop", text="Other")

    assert (result.status, get_stored_prompt(api)[0]) == (409, 1)


@pytest.mark.parametrize("text", ["One\nTwo", "One\r\nTwo\r\n", "\n\n  Indented \n", XSS_PAYLOAD])
def test_saving_without_an_edit_creates_no_version(console, api, text):
    api.put("/v1/prompts/shop", text=text)

    result = console.submit(console.get(f"{PROMPTS}/shop"), PROMPTS)

    assert ("Nothing changed" in result.text, get_stored_prompt(api)) == (True, (1, text))


def test_editing_an_agent_changes_only_what_was_edited(console, api, prompt_path):
    schema = {
        "type": "object",
        "properties": {"z": {"enum": ["1e5", "no", "12:30", "", 1e-7]}, "a": {}},
    }
    tool = {
        "type": "client",
        "name": "ask",
        "description": "A\r\nB\u2028 é",
        "input_schema": schema,
    }
    api.put("/v1/agents/clerk", prompt="shop", models=[MODEL], tools=[tool])
    before, page = api.request("GET", "/v1/agents/clerk").text, console.get(f"{AGENTS}/clerk")
    (text,) = page.get_form(AGENTS).fields["text"]

    console.submit(page, AGENTS, text=f"{text}max_steps: 7")

    after = api.request("GET", "/v1/agents/clerk").text
    spec_before = before.partition('"spec"')[2]
    spec_after = after.partition('"spec"')[2]
    assert spec_after == spec_before.replace('"max_steps":100', '"max_steps":7') != spec_before


def test_check_shows_warnings_and_diff_without_saving(console, api, prompt_path):
    result = console.submit(console.get(prompt_path), PROMPTS, action="check", text="Hi {{name}}")

    for expected in (
        "would make version 2",
        "looks like a placeholder",
        "-Be kind.",
        "+Hi {{name}}",
    ):
        assert expected in result.text
    assert get_stored_prompt(api)[0] == 1


def test_concurrent_edit_is_overwritten_only_on_request(console, api, prompt_path):
    page = console.get(prompt_path)
    api.put("/v1/prompts/shop", text="Theirs")

    rejected = console.submit(page, PROMPTS, text="Mine")

    assert (rejected.status, get_stored_prompt(api)) == (412, (2, "Theirs"))
    assert "-Theirs +Mine" in rejected.text
    console.submit(page, PROMPTS, text="Mine", overwrite=rejected.find_all("button")[0]["value"])
    assert get_stored_prompt(api) == (3, "Mine")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("prompt: shop\nmodels: [a", "Line 2 is not valid YAML"),
        ("prompt: shop\nprompt: shop", "given twice"),
        ("- a", "is a mapping"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("a: !!binary /w==", "tags"),
        ("[" * 2000, "cannot be used"),
        ("[" + "1," * 50_000, "past 50,000 keys and values"),
        (f"prompt: shop\nmodels: [{MODEL}]\nmax_step: 3", "max_step"),
        (f"prompt: typo\nmodels: [{MODEL}]", "no prompt 'typo'"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_agent_shows_its_validation_error(console, prompt_path, text, cause):
    result = console.post(AGENTS, id="clerk", text=text)

    assert (result.status, cause in result.text) == (422, True), result.text


def test_id_with_path_traversal_is_rejected(operator):
    result = operator.post(PROMPTS, id="../admin/tenants/a", text="a")

    assert (result.status, result.text[:7]) == (422, "id: use")


def test_rollback_shows_the_diff_first(console, api, prompt_path):
    api.put("/v1/prompts/shop", text="Be brief.\nBe rude.")
    page = console.get(console.get(prompt_path).list_links(f"{prompt_path}/diff")[-1])
    assert "-Be rude. +Be kind." in page.text

    console.submit(page, f"{prompt_path}/rollback")

    assert get_stored_prompt(api) == (3, "Be brief.\nBe kind.")
    assert console.submit(page, f"{prompt_path}/rollback").status == 412


def test_agent_can_be_updated_to_the_latest_prompt_version(console, api, prompt_path):
    api.put("/v1/agents/clerk", prompt="shop", models=[MODEL])
    api.put("/v1/prompts/shop", text="Newer")

    console.submit(console.get(f"{AGENTS}/clerk"), f"{AGENTS}/clerk/prompt")

    assert api.get("/v1/agents/clerk").spec.prompt_version == 2
    assert "It pins" not in console.get(f"{AGENTS}/clerk").text


def test_archived_prompt_cannot_be_used_by_a_new_agent(console, api, prompt_path):
    console.submit(console.get(prompt_path), f"{prompt_path}/archive")

    rejected = console.post(AGENTS, id="clerk", text=f"prompt: shop\nmodels: [{MODEL}]")
    assert "is archived" in rejected.text


@pytest.mark.usefixtures("prompt_path")
def test_tenant_list_omits_archived_shared_agents(console, operator, admin, tenant_env, api):
    shared = tenant_env.put_agent(generate_unique_id("0-shared"))
    api.put("/v1/agents/0-own", prompt="shop", models=[MODEL])
    admin.post(f"/v1/agents/{shared}/archive")
    api.post("/v1/agents/0-own/archive")

    page_text = console.get(AGENTS).text

    assert shared not in page_text
    assert "0-own archived" in page_text
    assert f"{shared} archived" in operator.get(AGENTS).text


def test_shadowed_shared_agent_has_no_playground_link(console, tenant_env, api, prompt_path):
    agent = tenant_env.put_agent("0-replaced")  # This id sorts onto the first page.
    api.put(f"/v1/agents/{agent}", prompt="shop", models=[MODEL])

    page = console.get("/console/agents")

    assert f"{agent} replaced by yours" in page.text
    assert len(page.list_links(f"/console/playground?agent={agent}")) == 1


def test_a_tenant_cannot_read_a_shared_prompt(console, operator, agent):
    assert "helpful assistant" in operator.get(f"{PROMPTS}/{agent}").text
    assert "only the operator" in console.get(f"{PROMPTS}/{agent}").text
