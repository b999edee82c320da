"""Scripted replies that pause a run at a known point."""

from app.simulator.client import Fault, Reply, text, tool_use


def build_paused_reply(first="Half", rest=" and half"):
    """Return a reply that streams `first`, then hangs until `model.release()`."""
    return Reply(content=[text(first, rest)], fault=Fault(kind="hang"), fault_after=1)


def build_tool_use_reply(*endpoints):
    """Return a reply that calls the tools of `endpoints` in parallel."""
    return Reply(content=[tool_use(endpoint.name) for endpoint in endpoints])


def start_paused_run(tenant_env, first="Half", rest=" and half", **fields):
    """Return a new run and its stream, once `first` has arrived and the model hangs."""
    tenant_env.model.script(build_paused_reply(first, rest))
    run = tenant_env.api.start_run(tenant_env.agent, **fields)
    stream = tenant_env.api.open_events(run)
    stream.read_until("text.delta")
    return run, stream
