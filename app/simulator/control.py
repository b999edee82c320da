"""The control API. `?key=` scopes a route to one API key; without it, it applies to all."""

from typing import Annotated

from aiohttp import web
from pydantic import BaseModel, Field, NonNegativeInt

from app.simulator.buckets import Quota
from app.simulator.catalog import find_bedrock_model, get_model
from app.simulator.script import Step
from app.simulator.settings import BucketName, Limits, PartialUpdateModel, Seconds, Settings
from app.simulator.state import STATE
from app.simulator.wire import (
    build_invalid_request_error,
    build_json_response,
    parse_json,
    validate_model,
)

routes = web.RouteTableDef()


class ScriptRequest(PartialUpdateModel):
    steps: list[Annotated[Step, Field(discriminator="kind")]]
    match: str | None = None


class ConsumeRequest(PartialUpdateModel):
    bucket: BucketName
    amount: NonNegativeInt


class AdvanceClockRequest(PartialUpdateModel):
    seconds: Seconds


@routes.get("/_simulator/health")
async def get_health(http: web.Request) -> web.Response:
    return build_json_response({"status": "ok"})


@routes.patch("/_simulator/settings")
async def update_settings(http: web.Request) -> web.Response:
    http.app[STATE].accounts.configure(http.query.get("key"), await _parse_body(http, Settings))
    return _build_empty_response()


@routes.patch("/_simulator/limits")
async def set_limits(http: web.Request) -> web.Response:
    group = get_model(http.query["model"]).group if "model" in http.query else None
    http.app[STATE].accounts.set_limits(
        http.query.get("key"), group, await _parse_body(http, Limits)
    )
    return _build_empty_response()


@routes.get("/_simulator/buckets")
async def get_buckets(http: web.Request) -> web.Response:
    return build_json_response(_get_quota(http).get_levels())


@routes.post("/_simulator/draw")
async def consume_capacity(http: web.Request) -> web.Response:
    body = await _parse_body(http, ConsumeRequest)
    quota = _get_quota(http)
    if body.bucket not in quota.buckets:
        raise build_invalid_request_error(f"bucket: this model's are {', '.join(quota.buckets)}")
    quota.consume(body.bucket, body.amount)
    return _build_empty_response()


@routes.post("/_simulator/advance")
async def advance_clock(http: web.Request) -> web.Response:
    http.app[STATE].accounts.advance(
        http.query.get("key"), (await _parse_body(http, AdvanceClockRequest)).seconds
    )
    return _build_empty_response()


@routes.post("/_simulator/script")
async def add_script(http: web.Request) -> web.Response:
    script = await _parse_body(http, ScriptRequest)
    http.app[STATE].script_queue.add(
        http.query.get("key"), script.steps, script.match, _get_model_id(http)
    )
    return _build_empty_response()


@routes.delete("/_simulator/script")
async def clear_script(http: web.Request) -> web.Response:
    http.app[STATE].script_queue.clear(http.query.get("key"))
    return _build_empty_response()


@routes.post("/_simulator/release")
async def release_hangs(http: web.Request) -> web.Response:
    http.app[STATE].script_queue.release(http.query.get("key"))
    return _build_empty_response()


@routes.get("/_simulator/calls")
async def list_calls(http: web.Request) -> web.Response:
    calls = http.app[STATE].ledger.list_calls(http.query.get("key"), _get_model_id(http))
    return build_json_response({"data": calls})


@routes.delete("/_simulator/calls")
async def clear_calls(http: web.Request) -> web.Response:
    http.app[STATE].ledger.clear(http.query.get("key"))
    return _build_empty_response()


@routes.get("/_simulator/bill")
async def get_bill(http: web.Request) -> web.Response:
    bill = http.app[STATE].ledger.get_bill(http.query.get("key"), _get_model_id(http))
    return build_json_response(bill.model_dump(mode="json"))


async def _parse_body[Body: BaseModel](http: web.Request, body_model: type[Body]) -> Body:
    return validate_model(body_model, parse_json(await http.read()))


def _get_model_id(http: web.Request) -> str | None:
    return get_model(http.query["model"]).id if "model" in http.query else None


def _get_quota(http: web.Request) -> Quota:
    if "key" not in http.query or "model" not in http.query:
        raise build_invalid_request_error(
            "Buckets belong to a key and a model: give both `key` and `model`."
        )
    organization = http.app[STATE].accounts.get(http.query["key"]).organization
    name = http.query["model"]
    if model := find_bedrock_model(name):
        return organization.get_quota(model, bedrock_id=name)
    return organization.get_quota(get_model(name))


def _build_empty_response() -> web.Response:
    return web.Response(status=204)
