"""A provider that keeps the connection open and makes no progress."""

from app.simulator.client import Fault, Reply, text
from tests.harness.invariants import assert_run_invariants

STACK = {"provider_silence_seconds": 3}


def build_pinging_reply():
    fault = Fault(kind="hang", ping_seconds=0.2)
    return Reply(content=[text("Late", " text")], fault=fault, fault_after=0)


def test_ping_only_reply_emits_a_stall_and_then_streams_its_text(tenant_env):
    tenant_env.model.script(build_pinging_reply())
    stream = tenant_env.api.stream_run(tenant_env.agent)

    stall = stream.read_until("run.stalled").data
    tenant_env.model.release()

    events = stream.read()
    assert (stall.reason, events.text) == ("provider_slow", "Late text")
    assert events.names.index("run.resumed") < events.names.index("text.delta")
    assert len(tenant_env.model.calls()) == 1


def test_a_reply_that_has_only_pings_times_out_and_is_retried(tenant_env):
    tenant_env.model.script(build_pinging_reply(), "Second")

    run = tenant_env.api.run(tenant_env.agent)

    assert (run.output, len(tenant_env.model.calls())) == ("Second", 2)
    assert_run_invariants(tenant_env, run)
