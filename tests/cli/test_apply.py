"""`warmloop apply`."""

import json

import pytest

from tests.harness import MODEL

PROMPT = "You help.\nBe brief.\n"
AGENT = f"prompt: help\nmodels: [{MODEL}]\ndescription: |\n  Two\n  lines\n"


@pytest.fixture
def apply(cli, api, tmp_path):
    """Write `files` to the test's directory and run `warmloop apply` with a tenant key."""

    def apply(files, *options, key=api.key):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return cli(api.with_key(key), "apply", tmp_path, *options)

    return apply


def test_only_changed_files_create_versions(apply):
    ignored = {"README.md": "Notes", ".git/x.yaml": "[", "notes.txt": "["}
    first = apply({"help.md": PROMPT, "agents/a.yaml": AGENT} | ignored)
    repeated = apply({})
    edited = apply({"help.md": "You hinder."})

    assert first.stdout == "prompt help: saved as version 1\nagent a: saved as version 1\n"
    assert (
        repeated.stdout == "prompt help: unchanged at version 1\nagent a: unchanged at version 1\n"
    )
    assert edited.stdout == "prompt help: saved as version 2\nagent a: saved as version 2\n"


def test_a_dry_run_shows_the_diff_and_saves_nothing(apply, api):
    apply({"help.md": PROMPT, "a.yaml": AGENT})

    result = apply(
        {"help.md": PROMPT.replace("brief", "\x1b[2Jkind"), "a.yaml": f"{AGENT}max_steps: 3"},
        "--dry-run",
    )

    changes = [line for line in result.stdout.splitlines() if line[0] not in " @"]
    assert changes == [
        "prompt help: would be saved as version 2",
        "--- help@1",
        "+++ help@2",
        "-Be brief.",
        "+Be \ufffd[2Jkind.",
        "agent a: would be saved as version 2, with the prompt help@2",
        "--- a@1",
        "+++ a@2",
        "-max_steps: 100",
        "+max_steps: 3",
    ]
    assert (api.get("/v1/prompts/help").version, api.get("/v1/agents/a").version) == (1, 1)


def test_dry_run_predicts_the_result_of_apply(apply, tenant_env):
    on_shared_prompt = AGENT.replace("help", tenant_env.agent)
    edits = [
        {"help.md": PROMPT, "a.yaml": AGENT, "b.yaml": on_shared_prompt},
        {},
        {"help.md": "Edited", "b.yaml": f"{on_shared_prompt}max_steps: 3"},
        {"help.md": "Edited again", "a.yaml": f"{AGENT}prompt_version: 2"},
    ]

    for files in edits:
        predicted, applied = (
            json.loads(apply(files, "--json", *options).stdout) for options in (["--dry-run"], [])
        )

        assert [(result["id"], result["version"], result["changed"]) for result in predicted] == [
            (result["id"], result["version"], result["changed"]) for result in applied
        ]


def test_a_dry_run_checks_an_agent_whose_prompt_is_new(apply):
    files = {"help.md": PROMPT, "a.yaml": AGENT.replace(MODEL, "claude-unheard-of")}

    result = apply(files, "--dry-run")

    assert (result.exit_code, "has no price" in result.stderr) == (1, True)


def test_bom_and_crlf_create_no_version(apply):
    files = {"help.md": PROMPT, "a.yaml": AGENT}
    apply(files)

    result = apply({name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()})

    assert result.output.count("unchanged") == 2


def test_yaml_scalars_follow_json_rules(apply, api, tools):
    schema = "{type: object, examples: [no, on, 2027-01-02, 12:30, 0123, true, null, 7, 1.5]}"
    tool = f"tools: [{{type: http, name: t, url: '{tools.url}', input_schema: {schema}}}]"

    apply({"help.md": PROMPT, "a.yaml": AGENT + tool})

    examples = api.get("/v1/agents/a").spec.tools[0].input_schema.examples
    assert examples == ["no", "on", "2027-01-02", "12:30", "0123", True, None, 7, 1.5]


INVALID_FILES = {
    "broken.yaml": ("models: [", "line 1"),
    "empty.yaml": ("", "an agent is a mapping"),
    "typo.yaml": (f"{AGENT}max_step: 3", "max_step"),
    "twice.yaml": (f"{AGENT}max_steps: 3\nmax_steps: 4", "max_steps"),
    "code.yaml": ("!!python/name:os.getcwd", "constructor"),
    "endless.yaml": ("tools: &a [*a]", "nested"),
    "blank.md": (" \n", "blank"),
    "latin.md": (b"caf\xe9", "UTF-8"),
    "two words.md": (PROMPT, "name it"),
    "twin/help.md": (PROMPT, "both"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_invalid_file_is_reported_and_nothing_is_saved(apply, api, name):
    content, expected_message = INVALID_FILES[name]

    result = apply({"help.md": PROMPT, name: content})

    assert (result.exit_code, api.request("GET", "/v1/prompts/help").status_code) == (1, 404)
    assert name in result.output
    assert expected_message in result.output


def test_empty_directory_is_an_error(apply):
    assert "has no .md or .yaml files" in apply({}).output


def test_api_error_is_reported(apply):
    unpriced = apply({"help.md": PROMPT, "a.yaml": AGENT.replace(MODEL, "claude-unheard-of")})
    unknown_key = apply({}, key="wrong")

    assert (unpriced.exit_code, unknown_key.exit_code) == (1, 4)
    assert "a.yaml: The model 'claude-unheard-of' has no price" in unpriced.output
    assert "unknown or revoked" in unknown_key.output


@pytest.mark.parametrize("body", ["<html>", {"detail": "Welcome"}], ids=["html", "json"])
def test_another_service_at_the_url_is_reported(apply, tools, body):
    other = tools.add()
    tools.add(body=body, path=f"{other.url.removeprefix(tools.url)}/v1/prompts/help")

    result = apply({"help.md": PROMPT}, "--url", other.url)

    assert (result.exit_code, "Cannot reach Warmloop" in result.output) == (3, True)
