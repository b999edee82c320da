"""Executes an HTTP tool, through its result cache if it has one."""

from contextlib import suppress
from functools import partial

from pydantic_core import to_json
from redis import RedisError

from app.maintenance.sessions import is_run_erased
from app.outbound.client import ResultUnavailable, TokenRejected
from app.telemetry import traces
from app.tools.credentials import Credentials
from app.tools.result import ToolResult, build_error_result
from app.tools.result_cache import build_cache_key
from app.tools.specs.http import CALLER_PLACEHOLDERS, HttpTool
from workers.tools.http_request import HttpRequest, build_request
from workers.tools.http_result import (
    choose_read_limit,
    describe_response,
    describe_unfetched_result,
)
from workers.tools.invocation import Invocation
from workers.tools.remote import build_identity_headers, send_authorized

_MAX_CACHED_BYTES = 500_000  # Redis also holds the queue and the buckets.


async def call_http_tool(tool: HttpTool, invocation: Invocation) -> ToolResult:
    run = invocation.run
    templates = " ".join([tool.url, *tool.query.values(), *tool.headers.values()])
    if run.user_id is None and "{warmloop.user}" in templates:
        return build_error_result("The tool was not called: it needs a run that has a `user`.")
    caller = dict(zip(CALLER_PLACEHOLDERS, (run.tenant_id, run.user_id), strict=True))
    try:
        request = build_request(tool, invocation.input, caller)
    except ValueError as error:
        return build_error_result(f"The tool was not called: {error}.")
    send = partial(_send_cached if tool.cache_seconds else _send_request, tool, invocation, request)
    return await send_authorized(
        tool, invocation, request.url, send, request.private_headers, request.values
    )


async def _send_request(
    tool: HttpTool, invocation: Invocation, request: HttpRequest, credentials: Credentials
) -> ToolResult:
    headers = {"Idempotency-Key": invocation.idempotency_key, "Warmloop-Run": invocation.run.id}
    try:
        response = await invocation.outbound.fetch(
            tool.method,
            request.url,
            body=request.body,
            headers=headers | traces.get_trace_headers() | request.headers,
            credentials=build_identity_headers(invocation) | credentials.headers,
            timeout_seconds=tool.timeout_seconds,
            max_bytes=lambda start: choose_read_limit(start, tool.max_result_bytes),
            allow_incomplete_body=True,
        )
    except ResultUnavailable as error:
        return describe_unfetched_result(f"{error}.")
    # After a 303 the write has been made, and must not be sent again with a new token.
    is_repeatable = response.had_credentials and response.method == tool.method
    if response.status == 401 and tool.connection and is_repeatable:
        raise TokenRejected
    result = await describe_response(tool.method, response, tool.max_result_bytes)
    return credentials.redact(result)


async def _send_cached(
    tool: HttpTool, invocation: Invocation, request: HttpRequest, credentials: Credentials
) -> ToolResult:
    # Owners have different address policies, so one must not read another's cached result.
    owner = invocation.run.agent_owner
    key_material = to_json(
        [build_identity_headers(invocation), owner, tool, invocation.input, credentials.headers]
    )
    key = build_cache_key(invocation.run.tenant_id, invocation.run.user_id, key_material)
    redis = invocation.backend.redis
    with suppress(RedisError):
        if stored := await redis.get(key):
            return ToolResult.model_validate_json(stored)
    result = await _send_request(tool, invocation, request, credentials)
    if not result.is_error and len(serialized := to_json(result)) <= _MAX_CACHED_BYTES:
        with suppress(RedisError):
            await redis.set(key, serialized, ex=tool.cache_seconds)
            if await is_run_erased(invocation.backend.db, invocation.run.id):
                await redis.delete(key)
    return result
