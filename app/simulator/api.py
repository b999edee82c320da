"""Routes of the Claude API and of Bedrock."""

from aiohttp import web

from app.simulator.accounts import Account
from app.simulator.bedrock import BedrockPlatform
from app.simulator.catalog import MODELS, get_model
from app.simulator.platform import Platform
from app.simulator.prompt import build_prompt
from app.simulator.request import parse_request
from app.simulator.request_handler import MessageRequestHandler
from app.simulator.state import STATE, check_not_revoked
from app.simulator.thinking import verify_thinking
from app.simulator.validation import check_request
from app.simulator.wire import Json, build_json_response, generate_id

routes = web.RouteTableDef()


@routes.post("/v1/messages")
async def create_message(http: web.Request) -> web.StreamResponse:
    return await MessageRequestHandler(http, await http.read(), Platform).run()


@routes.post("/model/{model}/{action:invoke|invoke-with-response-stream}")
async def invoke_model(http: web.Request) -> web.StreamResponse:
    return await MessageRequestHandler(http, await http.read(), BedrockPlatform).run()


@routes.post("/v1/messages/count_tokens")
async def count_tokens(http: web.Request) -> web.Response:
    account = _authenticate(http)
    betas = http.headers.get("anthropic-beta", "")
    request = parse_request(await http.read(), betas, is_token_count=True)
    check_request(request, account.settings.dead_urls)
    thinking_history = verify_thinking(request, account.organization.id)
    return _build_response(
        {"input_tokens": build_prompt(request, thinking_history, account.workspace_id).tokens}
    )


@routes.get("/v1/models")
async def list_models(http: web.Request) -> web.Response:
    context_window = _authenticate(http).settings.context_window
    data = [model.describe(context_window) for model in MODELS.values()]
    return _build_response(
        {"data": data, "has_more": False, "first_id": data[0]["id"], "last_id": data[-1]["id"]}
    )


@routes.get("/v1/models/{id}")
async def retrieve_model(http: web.Request) -> web.Response:
    context_window = _authenticate(http).settings.context_window
    return _build_response(get_model(http.match_info["id"]).describe(context_window))


def _authenticate(http: web.Request) -> Account:
    account = http.app[STATE].get_account(http)
    check_not_revoked(account)
    return account


def _build_response(body: Json) -> web.Response:
    return build_json_response(body, headers={"request-id": generate_id("req")})
