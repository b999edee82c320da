"""The default account, created from `ANTHROPIC_API_KEY`."""

import pytest

from app.cli.dev.errors import DevError


def test_environment_key_is_sent_only_to_the_environment_endpoint(make_stack):
    stack = make_stack(workers=0)
    gateway = stack.tools.add(path="/v1/messages", body={}, status=400)
    stack.admin.put_account("default", api_key="the-gateways", base_url=stack.tools.url)
    stack.add_worker(ANTHROPIC_API_KEY="sk-not-for-it", ANTHROPIC_CUSTOM_HEADERS="X-Private: 1")
    tenant_env = stack.create_tenant_env(accounts=["default"])

    tenant_env.api.run(tenant_env.agent)
    stack.add_api(ANTHROPIC_API_KEY=tenant_env.model.key, ANTHROPIC_BASE_URL=tenant_env.model.url)

    (sent,) = (str(dict(call.headers)) for call in gateway.calls)
    assert "the-gateways" in sent and "not-for-it" not in sent and "Private" not in sent
    assert tenant_env.api.run(tenant_env.agent).status == "completed"
    with pytest.raises(DevError, match="ANTHROPIC_API_KEY") as exc_info:
        stack.add_api(ANTHROPIC_API_KEY="sk-pasted\u201d")
    assert "sk-pasted" not in str(exc_info.value)
