from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from app.simulator.client import Reply


def test_text_is_complete_and_flushed_regularly_with_20_concurrent_streams(api, agent, model):
    text = "One two three four five six seven eight nine ten. " * 12
    model.script(Reply(content=text, deltas_per_second=40, times=20))

    with ThreadPoolExecutor(20) as clients:
        streams = list(clients.map(lambda _: api.stream_run(agent).read(), range(20)))

    assert {events.text for events in streams} == {text}
    deltas = streams[-1].filter_by_name("text.delta")
    intervals = sorted(later.at - delta.at for delta, later in pairwise(deltas))
    assert deltas[-1].at - deltas[0].at > 1 and intervals[len(intervals) // 2] < 0.15


def test_calls_use_http_proxy_and_store_no_cookie(make_stack):
    stack = make_stack(workers=0)
    proxy = stack.tools.add(path="/v1/messages", body={}, status=400, headers={"Set-Cookie": "a=b"})
    stack.add_worker(HTTP_PROXY=stack.tools.url)
    account = stack.admin.put_account(api_key="sk-a", base_url="http://provider.invalid")
    tenant_env = stack.create_tenant_env(accounts=[account])

    runs = [tenant_env.api.run(tenant_env.agent) for _ in range(2)]

    assert [run.error.code for run in runs] == ["provider_rejected"] * 2
    assert [(c.headers["Host"], c.headers.get("Cookie")) for c in proxy.calls] == [
        ("provider.invalid", None)
    ] * 2
