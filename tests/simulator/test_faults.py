from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from app.simulator.client import Fault, Reply, filler, text


def build_failing_reply(fault):
    return Reply(content=[text("One", " two", " three")], fault=fault, fault_after=2)


@pytest.mark.parametrize(
    ("fault", "status", "kind", "code"),
    [
        (Fault.overloaded(), 529, "overloaded_error", None),
        (Fault.ramp_limit(), 429, "rate_limit_error", "ramp_limit_exceeded"),
        (Fault.spend_cap(), 429, "rate_limit_error", "enforced_spend_limit_reached"),
        (Fault.spend_cap("specified"), 400, "invalid_request_error", None),
        (Fault(status=401), 401, "authentication_error", None),
        (Fault(status=502, body="<h1>Bad Gateway</h1>"), 502, None, None),
    ],
)
def test_a_scripted_error_is_sent_once_and_costs_nothing(claude, sim, fault, status, kind, code):
    sim.script(fault)
    error = claude.create_error()
    assert (error.status_code, error.type, error.error_code) == (status, kind, code)
    assert sim.bill().cost_usd == 0
    assert claude.create().stop_reason == "end_turn"


def test_a_scripted_429_shows_its_bucket_empty(claude, sim):
    sim.script(Fault.rate_limit("output_tokens", retry_after=13))
    error = claude.create_error()
    assert "output tokens per minute" in error.message
    assert error.response.headers["retry-after"] == "13"
    assert error.response.headers["anthropic-ratelimit-output-tokens-remaining"] == "0"
    assert error.response.headers["anthropic-ratelimit-input-tokens-remaining"] == "10000000"


def test_an_error_in_mid_stream_is_billed_for_what_was_generated(claude, sim):
    sim.script(build_failing_reply(Fault.overloaded()))
    with pytest.raises(anthropic.APIStatusError) as error:
        claude.create_streamed(system=filler(100))
    assert (error.value.status_code, error.value.type) == (200, "overloaded_error")
    [logged] = sim.wait_for_calls(1)
    assert (logged.input_tokens, logged.output_tokens, logged.stop_reason) == (107, 2, None)


@pytest.mark.parametrize("step", [Fault(kind="drop"), build_failing_reply(Fault(kind="drop"))])
def test_a_connection_can_be_dropped(claude, sim, step):
    sim.script(step)
    with pytest.raises(anthropic.APIConnectionError):
        claude.create_streamed()
    [logged] = sim.wait_for_calls(1)
    assert (logged.fault, logged.disconnected) == ("drop", False)


def test_a_stream_can_close_cleanly_but_early(claude, sim):
    sim.script(build_failing_reply(Fault(kind="close")))
    message = claude.create_streamed()
    assert (message.content[0].text, message.stop_reason) == ("One two", None)


def test_stream_can_send_malformed_data(claude, sim):
    sim.script(build_failing_reply(Fault(kind="garbage")))
    with pytest.raises((ValueError, anthropic.AnthropicError)):
        claude.create_streamed()


def test_a_hang_lasts_until_it_is_released(claude, sim):
    sim.script(Fault(kind="hang"))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(claude.create)
        [hanging] = sim.wait_for_calls(1, ended=False)
        sim.release()
        assert (hanging.replied_at, reply.result().stop_reason) == (None, "end_turn")


def test_client_disconnect_mid_stream_is_logged_and_billed(claude, sim):
    sim.script(build_failing_reply(Fault(kind="hang")))
    with claude.stream() as stream:
        next(stream.text_stream)
    [logged] = sim.wait_for_calls(1)
    assert (logged.disconnected, logged.output_tokens) == (True, 2)
    assert logged.cost_usd == sim.bill().cost_usd > 0


def test_client_disconnect_before_the_reply_is_not_billed(claude, sim):
    sim.script(Reply(delay=60))
    with pytest.raises(anthropic.APITimeoutError):
        claude.create(timeout=0.2)
    [logged] = sim.wait_for_calls(1)
    assert (logged.disconnected, logged.status, logged.cost_usd) == (True, None, 0)
