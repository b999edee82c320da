import pytest

from tests.auth.end_users.support import login  # noqa: F401
from tests.connections.support import Browser, OAuthTenant


@pytest.fixture
def oauth_tenant(tenant_env, login):  # noqa: F811
    return OAuthTenant(tenant_env, login)


@pytest.fixture
def browser(stack):
    browser = Browser(stack)
    with browser.http:
        yield browser
