"""Converts an HTTP response to a tool result."""

from app.media.signatures import detect_type
from app.outbound.client import OutboundResponse
from app.tools.attachments import describe_file
from app.tools.result import TRUNCATION_MARKER, UNKNOWN_OUTCOME_NOTE, ToolResult, build_error_result

_MAX_FILE_BYTES = 25_000_000
_MAX_BYTES_PER_CHARACTER = 4


def choose_read_limit(body_start: bytes, max_result_bytes: int) -> int:
    """A partial image or PDF is unusable, and UTF-16 or UTF-32 text shrinks when decoded."""
    if _is_media(body_start):
        return _MAX_FILE_BYTES
    return max_result_bytes * (_MAX_BYTES_PER_CHARACTER if b"\0" in body_start else 1)


async def describe_response(
    method: str, response: OutboundResponse, max_result_bytes: int
) -> ToolResult:
    status = response.status
    if status == 304 and method == "GET":
        return ToolResult(output="HTTP 304: not modified.")
    if 300 <= status < 400:  # The body would reveal the server's address.
        result = build_error_result(f"HTTP {status}: {_explain_redirect(method, response)}")
    else:
        result = await _describe_body(response, max_result_bytes)
    if response.ok:
        # An incomplete body is an error only for a GET: a write has succeeded regardless.
        is_error = method == "GET" and response.read_error is not None
        return result.model_copy(update={"is_error": is_error})
    output = result.output if result.is_error else f"HTTP {status}: {result.output}"
    if response.retry_after:
        output += f"\n[Retry-After: {response.retry_after}]"
    if response.method != method:
        return describe_unfetched_result(output)
    return ToolResult(output=output, media=result.media, is_error=True)


def describe_unfetched_result(cause: str) -> ToolResult:
    return build_error_result(
        "The server processed the request (HTTP 303), so do not repeat it. "
        f"Only fetching its result failed: {cause}"
    )


def _explain_redirect(method: str, response: OutboundResponse) -> str:
    if response.method == "GET":
        return "the server redirected without a usable location."
    if response.status in (304, 307, 308):
        return f"the {method} was not made, and could not safely be sent to another location."
    return f"the server redirected the {method}, and it was not sent again. {UNKNOWN_OUTCOME_NOTE}"


def _is_media(body: bytes) -> bool:
    file_type = detect_type(body)
    return file_type is not None and file_type.kind != "unsupported"


async def _describe_body(response: OutboundResponse, max_result_bytes: int) -> ToolResult:
    body, location = response.body, response.location
    if response.is_truncated and _is_media(body):
        return ToolResult(output=f"[The file is over {_MAX_FILE_BYTES:,} bytes, and is not shown.]")
    if response.read_error and _is_media(body):
        body = b""
    if not body and location and response.status in (201, 202):
        return ToolResult(output=f"HTTP {response.status}. Location: {location.raw_path_qs[:2000]}")
    result = await describe_file(body, response.content_type, response.charset)
    is_truncated = response.is_truncated and detect_type(body) is None
    result = result.truncate(max_result_bytes, was_truncated=is_truncated)
    if response.read_error is None or TRUNCATION_MARKER in result.output:
        return result
    note = f"{TRUNCATION_MARKER}{len(body):,} bytes, as {response.read_error}."
    if response.ok:
        note += f" The request itself succeeded, with HTTP {response.status}."
    return ToolResult(output=f"{result.output}{note}]")
