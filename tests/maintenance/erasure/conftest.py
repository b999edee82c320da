import pytest

from tests.auth.end_users.support import create_backend_client


@pytest.fixture
def api(tenant_env):
    return create_backend_client(tenant_env)
