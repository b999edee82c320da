"""Images and PDFs, in input and in results."""

import json

import pytest

from app.simulator.client import Reply, filler, tool_use
from tests.harness.api import SCOPES
from tests.media.samples import (
    PDF,
    build_media_block,
    build_png,
    encode_base64,
    open_image,
    run_tool_calls,
)

PNG_HEADERS = {"Content-Type": "image/png"}


@pytest.fixture
def camera(tools):
    return tools.add("camera", build_png(), headers=PNG_HEADERS)


def serialize_without_cache_control(call):
    blocks = [block for message in call.request["messages"] for block in message["content"]]
    return [json.dumps({k: v for k, v in b.items() if k != "cache_control"}) for b in blocks]


def count_images(call):
    return json.dumps(call.request).count('"type": "image"')


def test_media_is_stored_once_and_reloaded_unchanged(stack, tenant_env, api, model, camera):
    agent = tenant_env.put_agent(tools=[camera.tool()], system=filler(1000))
    input = [build_media_block(build_png()), build_media_block(PDF, "application/pdf")]
    run_tool_calls(
        api, model, agent, ("camera", {}), ("camera", {}), input=input, session_id="chat"
    )
    run_tool_calls(api, model, agent, ("camera", {}), input=input, session_id="chat")

    _, before, reloaded, _ = model.calls()
    assert serialize_without_cache_control(reloaded)[
        : len(serialize_without_cache_control(before))
    ] == serialize_without_cache_control(before)
    assert reloaded.cache_read_tokens == before.cache_read_tokens + before.cache_write_tokens
    assert count_images(reloaded) == 4
    tenant_filter = "JOIN sessions s ON s.pk = session_pk WHERE s.tenant_id = %s"
    stored = stack.sql(f"SELECT data FROM media {tenant_filter}", [tenant_env.tenant])
    assert sorted(row.data for row in stored) == sorted(
        [encode_base64(build_png()), encode_base64(PDF)]
    )
    for table in ("messages", "runs"):
        rows = stack.sql(f"SELECT {table}::text FROM {table} {tenant_filter}", [tenant_env.tenant])
        assert encode_base64(build_png()) not in str(rows)


def test_events_omit_media_and_messages_reference_it_by_digest(tenant_env, api, model, camera):
    model.script(Reply(content=[tool_use("camera")]), "Done")
    run = api.run(
        tenant_env.put_agent(tools=[camera.tool()]),
        [build_media_block(build_png())],
        session_id="chat",
    )
    source = api.get("/v1/sessions/chat/messages").data[0].content[0].source
    path = f"/v1/sessions/chat/media/{source.digest}"

    assert encode_base64(build_png()) not in str([run, api.open_events(run).read()])
    assert api.get(path).data == encode_base64(build_png())
    assert tenant_env.create_client().request("GET", path).status_code == 404


def test_erasing_a_session_deletes_its_media(stack, tenant_env, agent):
    api = tenant_env.create_client(tenant_env.tenant, [*SCOPES, "content:erase"])
    api.run(agent, [build_media_block(image := build_png(77, 13, 5))], session_id="chat")
    api.delete("/v1/sessions/chat")

    assert not stack.sql("SELECT 1 FROM media WHERE data = %s", [encode_base64(image)])


def test_text_resembling_a_media_reference_is_not_expanded(api, model, agent):
    lookalike = '"source":{"type":"stored","media_type":"image/png","digest":"abc"}'
    api.run(
        agent,
        [build_media_block(build_png()), {"type": "text", "text": lookalike}],
        session_id="chat",
    )

    assert api.run(agent, session_id="chat").status == "completed"
    assert model.calls()[-1].request["messages"][0]["content"][-1]["text"] == lookalike


def test_old_screenshots_are_dropped_only_at_a_compaction(tenant_env, api, model, camera):
    camera.set_default_response(build_png(1280, 800), headers=PNG_HEADERS)
    model.script(Reply(content="Summary", times=None), match="is about to be shortened")
    model.script(Reply(content=[tool_use("camera")], times=10), "Done")
    run = api.run(tenant_env.put_agent(tools=[camera.tool()], compact_at_tokens=10_000))

    steps = [call for call in model.calls() if "about to be shortened" not in str(call.request)]
    counts = [count_images(call) for call in steps]
    peak = max(counts)
    assert counts == [*range(peak + 1), *range(1, 11 - peak)] and peak > 4
    assert api.open_events(run).read().names.count("compaction.started") == 1


def test_too_many_screenshots_cause_a_compaction(tenant_env, api, model, camera):
    model.script(Reply(content="Summary", times=None), match="is about to be shortened")
    model.script(Reply(content=[tool_use("camera")] * 15, times=8), "Done")
    run = api.run(tenant_env.put_agent(tools=[camera.tool()], models=["claude-haiku-4-5"]))

    assert (run.output, run.error) == ("Done", None)


def test_a_tools_file_is_converted_or_becomes_a_note(tenant_env, api, model, tools):
    bodies = {"tall": build_png(10, 8001), "cut": build_png()[:12], "mislabelled": PDF}
    endpoints = [tools.add(name, body, headers=PNG_HEADERS) for name, body in bodies.items()]
    agent = tenant_env.put_agent(tools=[endpoint.tool() for endpoint in endpoints])
    tall, truncated, mislabelled = run_tool_calls(
        api, model, agent, *((name, {}) for name in bodies)
    )

    assert open_image(tall["content"][-1]).size == (2, 2000)
    assert "damaged" in truncated["content"] and "is_error" not in truncated
    assert mislabelled["content"] == [build_media_block(PDF, "application/pdf")]
