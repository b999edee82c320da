"""A tenant whose agent calls the login server's userinfo endpoint, and an end user's browser."""

from yarl import URL

from tests.auth.end_users.support import create_backend_client, create_user_client
from tests.harness import create_http_client
from tests.harness.environment import PUBLIC_URL
from tests.harness.replies import build_tool_use_reply


class Browser:
    """An HTTP client that stores cookies and rewrites `PUBLIC_URL` to the stack's address."""

    def __init__(self, stack):
        self._origin = stack.apis[0].url
        self.http = create_http_client()

    def open(self, url):
        return self.http.get(self._origin + url.removeprefix(PUBLIC_URL))

    def submit_consent(self, link, **form):
        """Open `link`, submit the consent form, and return the callback URL."""
        return self.http.post(self.open(link).headers["location"], data=form).headers["location"]

    def connect(self, link, account, user_client):
        return confirm_connection(user_client, self.open(self.submit_consent(link, sub=account)))


def confirm_connection(user_client, page):
    """Post the confirmation code in the callback response `page`, as a tenant's app would."""
    return_url = page.headers.get("location")
    code = URL(return_url).query["confirmation"] if return_url else page.text.split()[-1]
    return user_client.request("POST", "/v1/connections/login/confirm", json={"confirmation": code})


class OAuthTenant:
    def __init__(self, tenant_env, login, auth_method="client_secret_basic"):
        self.tenant_env, self.login, self.api = tenant_env, login, create_backend_client(tenant_env)
        self.client = login.register(
            f"{PUBLIC_URL}/v1/oauth/callback/{tenant_env.tenant}/login",
            token_endpoint_auth_method=auth_method,
        )
        self.endpoint = tenant_env.stack.tools.add("whoami")
        self.put_provider(auth_method=auth_method)
        self.agent = None
        self.set_tool_url(f"{login.url}/userinfo")

    def put_provider(self, id="login", **fields):
        defaults = {
            "authorize_url": f"{self.login.url}/oauth2/authorize",
            "token_url": f"{self.login.url}/oauth2/token",
            "revoke_url": f"{self.login.url}/revoke",
            "client_id": self.client.client_id,
            "client_secret": self.client.client_secret,
            "scopes": ["openid"],
            "hosts": [URL(url).authority for url in (self.login.url, self.endpoint.url)],
        }
        return self.api.put(f"/v1/oauth/providers/{id}", **defaults | fields)

    def set_tool_url(self, url):
        tool = self.endpoint.tool(url=url, connection="login")
        self.agent = self.tenant_env.put_agent(self.agent, tools=[tool])

    def create_client(self, name="ada"):
        return create_user_client(self.api, name, self.agent)

    def create_link(self, user="ada", provider="login"):
        return self.api.post(f"/v1/connections/{provider}/link?user={user}").url

    def import_grant(self, user="ada", *, account=None, **fields):
        tokens = self.login.sign_in(self.client, account or user)
        grant = {name: tokens[name] for name in ("access_token", "refresh_token", "expires_in")}
        self.api.put(f"/v1/connections/login?user={user}", **grant | fields)
        return tokens

    def list_statuses(self, user="ada"):
        return [connection.status for connection in self.api.get("/v1/connections", user=user).data]

    def start_run(self, user="ada"):
        self.tenant_env.model.script(build_tool_use_reply(self.endpoint))
        return self.api.start_run(self.agent, user=user)

    def get_tool_output(self, run):
        """Return the output of the run's first tool call."""
        return self.api.open_events(run).read().filter_by_name("tool.completed")[0].data.output

    def wait_for_connection_required(self, run):
        with self.api.open_events(run) as stream:
            return stream.read_until("connection.required").data
