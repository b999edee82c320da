import pytest

from tests.providers.bedrock.support import use_bedrock


@pytest.fixture
def tenant_env(stack):
    """Overrides the fixture with an account on the simulated Bedrock."""
    tenant_env = stack.create_tenant_env()
    use_bedrock(tenant_env)
    return tenant_env
