"""Requests with static keys are signed in an override of the SDK's private `_prepare_request`."""

import asyncio
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from app.providers.client import ProviderClient
from app.providers.errors import ProviderError
from app.providers.reply import Reply
from tests.harness import MODEL
from tests.providers.bedrock.support import AWS_LOCATION
from tests.providers.bedrock.test_provider import CIPHER, KEYS, build_account


def test_a_request_is_signed_with_the_accounts_access_key():
    authorizations = []

    async def record_authorization(request):
        authorizations.append(request.headers["Authorization"])
        return web.Response(status=400)

    async def scenario():
        async with RawTestServer(record_authorization) as server:
            account = await asyncio.to_thread(
                build_account, aws=AWS_LOCATION | KEYS, base_url=str(server.make_url(""))
            )
            body = json.dumps({"model": MODEL, "max_tokens": 1, "messages": []}).encode()
            provider = ProviderClient(CIPHER, read_timeout_seconds=5)
            try:
                with pytest.raises(ProviderError):
                    await provider.send_request(account, body, Reply(), lambda _: None)
            finally:
                await provider.close()

    asyncio.run(scenario())

    (authorization,) = authorizations
    assert authorization.startswith(f"AWS4-HMAC-SHA256 Credential={KEYS['access_key_id']}/")
