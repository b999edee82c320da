"""Each file is written to Postgres once, and pending tool results survive their worker."""

import random

from PIL import Image

from app.simulator.client import Reply, Settings, tool_use
from tests.harness.invariants import assert_run_invariants, get_tool_results
from tests.media.samples import build_media_block, build_pdf, encode_base64, save_image

TOOL_COUNT = 12


def build_noise_image(seed):
    pixels = random.Random(seed).randbytes(3 * 300 * 300)
    return save_image(Image.frombytes("RGB", (300, 300), pixels), "PNG")


def read_wal_position(stack):
    return stack.sql("SELECT pg_current_wal_insert_lsn() - '0/0' AS position")[0].position


def test_an_input_file_is_written_once(stack, tenant_env):
    pdf = build_media_block(build_pdf("Report", padding_bytes=2_000_000), "application/pdf")
    before = read_wal_position(stack)

    run = tenant_env.api.run(tenant_env.agent, [pdf])

    assert run.status == "completed"
    assert read_wal_position(stack) - before < 1.5 * len(pdf["source"]["data"])


def test_the_files_of_parallel_tools_are_written_once_and_reach_the_model(stack, tools):
    images = [build_noise_image(seed) for seed in range(TOOL_COUNT)]
    chart = tools.add("chart")
    for index, image in enumerate(images):
        chart.enqueue_response(image, headers={"content-type": "image/png"}, delay=0.05 * index)
    tenant_env = stack.create_tenant_env(tools=[chart.tool(), tools.add("pay").tool(approval=True)])
    tenant_env.model.configure(Settings(record_requests=True))
    uses = [tool_use("chart") for _ in images]
    tenant_env.model.script(Reply(content=[*uses, tool_use("pay")]), "Done")
    before = read_wal_position(stack)

    run = tenant_env.api.start_run(tenant_env.agent)
    tenant_env.api.wait_for(run, "waiting")
    tenant_env.api.decide_approval(tenant_env.api.list_approvals()[0].id, "approve")

    assert tenant_env.api.wait_for(run).status == "completed"
    assert read_wal_position(stack) - before < 1.5 * sum(
        len(encode_base64(image)) for image in images
    )
    *results, _ = tenant_env.model.calls()[-1].request["messages"][-1]["content"]
    sent = {result["content"][-1]["source"]["data"] for result in results}
    assert (sent, len(chart.calls)) == (set(map(encode_base64, images)), TOOL_COUNT)
    assert stack.sql("SELECT ticket FROM tool_results WHERE run_id = %s", [run.id]) == []


def test_a_cancel_keeps_the_files_of_finished_tools(stack, tools):
    image = build_noise_image(0)
    chart = tools.add("chart", image, headers={"content-type": "image/png"})
    tenant_env = stack.create_tenant_env(tools=[chart.tool(), tools.add("pay").tool(approval=True)])
    tenant_env.model.configure(Settings(record_requests=True))
    tenant_env.model.script(Reply(content=[tool_use("chart"), tool_use("pay")]), "Done")
    run = tenant_env.api.start_run(tenant_env.agent, session_id="chat")
    tenant_env.api.wait_for(run, "waiting")

    tenant_env.api.cancel(run)

    assert tenant_env.api.run(tenant_env.agent, session_id="chat").status == "completed"
    result = tenant_env.model.calls()[-1].request["messages"][-1]["content"][0]
    assert result["content"][-1]["source"]["data"] == encode_base64(image)


def test_a_cancel_reports_unsent_calls_as_not_made(stack, tools):
    slow = tools.add("slow", hang=True)
    tenant_env = stack.create_tenant_env(tools=[slow.tool()])
    tenant_env.model.script(Reply(content=[tool_use("slow") for _ in range(40)]))
    run = tenant_env.api.start_run(tenant_env.agent)
    slow.wait_for_calls(32)

    tenant_env.api.cancel(run)

    texts = [result.content for result in get_tool_results(tenant_env.api, run)]
    assert sum("It had no effect" in text for text in texts) == 8
    assert sum("outcome is unknown" in text for text in texts) == len(slow.calls) == 32
    assert_run_invariants(tenant_env, run)
