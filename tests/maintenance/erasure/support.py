"""Creates and erases a user with one record of each type."""

from urllib.parse import quote

from yarl import URL

from app.simulator.client import Reply, tool_use

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/gif", "data": PIXEL}}


def put_provider(api, endpoint, id="crm", **fields):
    """Register an OAuth provider whose every URL is `endpoint`."""
    urls = dict.fromkeys(["authorize_url", "token_url", "revoke_url"], endpoint.url)
    hosts = [URL(endpoint.url).authority]
    api.put(f"/v1/oauth/providers/{id}", **urls | fields, client_id="client", hosts=hosts)


def import_grant(api, user, token, provider="crm", **fields):
    body = {"access_token": token, **fields}
    api.call("PUT", f"/v1/connections/{provider}", params={"user": user}, json=body)


def erase_user(api, user):
    return api.delete(f"/v1/users/{quote(user, safe='')}/content")


def populate_user(tenant_env, api, user, text, session_id):
    """Store `text` in a run, an approval, a cached result, a file and a grant. Return the run."""
    lookup = tenant_env.stack.tools.add("lookup", text)
    agent = tenant_env.put_agent(
        tools=[lookup.tool(approval=True, effect="read", cache_seconds=600)]
    )
    import_grant(api, user, f"token-{text}")
    api.call("PUT", "/v1/files/notes.txt", params={"user": user}, content=text)
    tenant_env.model.script(Reply(content=[text, tool_use("lookup", {"query": text})]), text)
    blocks = [{"type": "text", "text": text}, IMAGE]
    run = api.start_run(agent, blocks, user=user, session_id=session_id, context=text)
    with api.open_events(run) as stream:
        api.decide_approval(stream.read_until("approval.requested").data.approval_id, "approve")
    return api.wait_for(run)
