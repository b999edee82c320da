"""`warmloop run`."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.cli.dev.process import build_warmloop_command
from app.simulator.client import Fault, Reply, Settings, filler, text, tool_use
from tests.cli.support import Terminal, build_cli_environment, start_dropping_proxy
from tests.harness.replies import build_paused_reply, build_tool_use_reply
from tests.harness.waiting import wait_until

CONTROL_SEQUENCES = "[red]a[/] \x1b]0;title\x07 \x9b2J \rb"


def get_only_run(api):
    (run,) = api.get("/v1/runs").data
    return run


def test_text_goes_to_stdout_and_status_to_stderr(cli, tenant_env, api, model, tools):
    agent = tenant_env.put_agent(system=filler(2000), tools=[tools.add("lookup", "Sunny").tool()])
    model.script(Reply(content=[text("Looking."), tool_use("lookup", {"city": "Oslo"})]), "Fine.")

    result = cli(api, "run", agent, "Weather?")

    run = get_only_run(api)
    called, completed, summary = result.stderr.splitlines()
    assert (result.exit_code, result.stdout) == (0, "Looking.\nFine.\n")
    assert (called, completed) == ('> lookup {"city": "Oslo"}', "< lookup Sunny")
    assert run.usage.cached_share > 0.4
    for expected in f"${run.cost_usd:.4f}", f"{run.usage.cached_share:.0%} cached", run.session_id:
        assert expected in summary


def test_stdin_and_options_are_passed_to_the_run(cli, api, agent, model, tmp_path):
    model.configure(Settings(record_requests=True))
    context = tmp_path / "context.txt"
    context.write_bytes("\ufeffTone:\r\n丁寧".encode())
    options = ["--session", "chat", "--user", "ann", "--context-file", context]

    cli(api, "run", agent, *options, input="\ufeffHej\r\ndå".encode())

    run, messages = get_only_run(api), api.get("/v1/sessions/chat/messages").data
    assert (run.session_id, run.user) == ("chat", "ann")
    assert "Tone:\n丁寧" in messages[0].content[0].text
    assert messages[1].content[0].text == "Hej\ndå"


@pytest.mark.parametrize(("input", "expected_message"), [(b"caf\xe9", "UTF-8"), (b"", "blank")])
def test_invalid_input_starts_no_run(cli, api, agent, input, expected_message):
    result = cli(api, "run", agent, input=input)

    assert (result.exit_code, api.get("/v1/runs").data) == (1, [])
    assert expected_message in result.stderr


def test_json_output_has_events_with_exact_text(cli, api, agent, model):
    model.script(CONTROL_SEQUENCES)

    result = cli(api, "run", agent, "Hi", "--json")

    events = [json.loads(line) for line in result.stdout.splitlines()]
    assert (events[0]["event"], events[-1]["event"]) == ("run.created", "run.completed")
    assert events[-1]["data"]["output"] == CONTROL_SEQUENCES
    assert result.stdout.replace("\n", "").isprintable()


def test_piped_output_omits_discarded_reply_without_stream_flag(cli, api, agent, model):
    failing_reply = Reply(content=[text("Lyon", "!")], fault=Fault(kind="drop"), fault_after=1)
    model.script(failing_reply, "Paris", failing_reply, "Paris")

    buffered = cli(api, "run", agent, "Capital?")
    streamed = cli(api, "run", agent, "Capital?", "--stream")

    assert (buffered.stdout, streamed.stdout) == ("Paris\n", "Lyon\nParis\n")
    assert "discarded" in streamed.stderr


def test_piped_output_has_only_the_schema_valid_reply(cli, tenant_env, api, model):
    agent = tenant_env.put_agent(output_schema={"type": "object", "required": ["total"]})
    model.script('{"sum": 1}', '{"total": 1}', '{"sum": 2}', '{"total": 2}', "{}", "{}", "{}")

    assert cli(api, "run", agent, "Add").stdout == '{"total": 1}\n'
    assert "does not fit the output schema" in cli(api, "run", agent, "Add", "--stream").stderr
    assert cli(api, "run", agent, "Add").stdout == ""


def test_stall_message_names_the_bucket(cli, api, agent, model):
    model.script(Fault.rate_limit("output_tokens", retry_after=0.3))

    waiting, *_, waited, _ = cli(api, "run", agent, "Hi").stderr.splitlines()

    assert waiting.startswith(
        "Waiting for the output-token bucket, under the provider's rate limit"
    )
    assert waited.startswith("Waited ")


def test_reconnect_loses_and_repeats_no_output(cli, api, agent, model):
    model.script(Reply(content=[text("One ", "two ", "three")], deltas_per_second=2))
    drop_patterns = [b"location: /v1/runs/", b"three"]  # The response headers, then the text.

    with start_dropping_proxy(api.url, drop_patterns) as url:
        result = cli(api, "run", agent, "Count", "--stream", url=url)

    assert (result.exit_code, result.stdout, drop_patterns) == (0, "One two three\n", [])
    assert "Resuming" in result.stderr
    assert get_only_run(api).status == "completed"


def test_failed_run_has_a_distinct_exit_code(cli, api, agent):
    result = cli(api, "run", agent, "Hi", "--budget", "0")

    assert result.exit_code == 5
    assert result.stderr.endswith("(budget_exceeded)\n")


def test_only_the_operator_chooses_the_tenant(cli, tenant_env, api, admin, agent):
    as_operator = cli(admin, "run", agent, "Hi", "--tenant", tenant_env.tenant)
    as_another = cli(tenant_env.create_client(), "run", agent, "Hi", "--tenant", tenant_env.tenant)

    assert (as_operator.exit_code, as_another.exit_code) == (0, 2)
    assert get_only_run(api).status == "completed"


def test_approval_is_not_prompted_without_a_terminal(cli, tenant_env, api, model, tools):
    refund = tools.add("refund")
    agent = tenant_env.put_agent(tools=[refund.tool(approval=True)])
    model.script(build_tool_use_reply(refund), "Denied.")

    with ThreadPoolExecutor() as threads:
        threads.submit(lambda: api.decide_approval(wait_until(api.list_approvals)[0].id, "deny"))
        result = cli(api, "run", agent, "Refund it", input="y\n")

    assert (result.stdout, refund.calls) == ("Denied.\n", [])
    assert "Waiting for a decision" in result.stderr


def test_terminal_shows_countdown_prompts_and_escapes_control_sequences(
    tenant_env, api, model, tools
):
    refund = tools.add("refund", CONTROL_SEQUENCES)
    agent = tenant_env.put_agent(tools=[refund.tool(approval=True)])
    uses = [
        Reply(content=[tool_use("refund", {"usd": usd, "why": CONTROL_SEQUENCES})])
        for usd in (1, 2)
    ]
    model.script(Fault.rate_limit("input_tokens", retry_after=0.5), *uses, CONTROL_SEQUENCES)

    with Terminal(api, "run", agent, "Refund it") as terminal:
        terminal.send_line("y")  # Typed before any prompt, so it must approve nothing.
        for prompt_count, response in (1, "n"), (2, "y"):
            wait_until(
                lambda prompt_count=prompt_count: terminal.output.count("Approve?") == prompt_count
            )
            terminal.send_line(response)

        assert terminal.wait() == 0
        output = terminal.output

    assert [call.json.usd for call in refund.calls] == [2]
    assert "the input-token bucket, under the provider's rate limit: about 0." in output
    assert "\r\x1b[2K" in output  # The countdown line was erased and redrawn.
    assert output.count("[red]a[/]") >= 4
    assert not any(control in output for control in ("\x1b]", "\x07", "\x9b", "\rb"))


def test_ctrl_c_cancels_the_run(api, agent, model):
    model.script(build_paused_reply("Half"))

    with Terminal(api, "run", agent, "Hi") as terminal:
        terminal.wait_for_text("Half")
        terminal.process.send_signal(signal.SIGINT)

        assert terminal.wait() == -signal.SIGINT
        assert "Cancelled" in terminal.output
        assert "Traceback" not in terminal.output
    assert get_only_run(api).status == "cancelled"


def test_a_closed_pipe_cancels_the_run(api, agent, model):
    model.script(build_paused_reply())
    command = build_warmloop_command("run", agent, "Hi", "--stream")
    pipe = subprocess.PIPE

    with subprocess.Popen(
        command, env=build_cli_environment(api), stdout=pipe, stderr=pipe
    ) as process:
        process.stdout.close()
        (message,) = process.stderr.readlines()

    assert (process.returncode, get_only_run(api).status) == (141, "cancelled")
    assert message.startswith(b"Cancelled")
