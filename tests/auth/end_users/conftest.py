import pytest

from tests.auth.end_users.support import (
    create_backend_client,
    login,  # noqa: F401
)


@pytest.fixture
def backend(tenant_env):
    return create_backend_client(tenant_env)
