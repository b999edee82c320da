"""Scripted replies and faults, and helpers to build them."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, field_validator

from app.simulator import limit_errors
from app.simulator.billing import Usage
from app.simulator.settings import BucketName, PartialUpdateModel, Rate, Seconds, SpendCap
from app.simulator.wire import ApiError, Json

# A placeholder in scripted content for the text of the request's system prompt.
SYSTEM_PROMPT = "{{system}}"

Quirk = Literal[
    "overlapping_blocks",
    "no_cache_fields",
    "repeated_usage",
    "unknown_events",
    "bare_tool_use",
    "zero_final_input",
    "zero_usage",
    "open_after_stop",
]


class Fault(PartialUpdateModel):
    """An injected failure: instead of a reply, or in mid-reply as `Reply.fault`."""

    kind: Literal["error", "drop", "close", "hang", "garbage"] = "error"
    times: PositiveInt | None = 1  # None repeats indefinitely

    status: Annotated[int, Field(ge=200, le=599)] = 500
    type: str | None = None  # defaults to the standard error type for `status`
    message: str | None = None
    error_code: str | None = None
    paths: list[str] = Field(default_factory=list)  # the block paths in `error.details`
    headers: dict[str, str] = Field(default_factory=dict)
    retry_after: Seconds | None = None
    bucket: BucketName | None = None  # named in the message, and reported as empty in the headers
    body: str | None = None  # replaces the error JSON, or the default `garbage` bytes

    # A hang ends after `seconds`, on `release`, or when the client disconnects.
    seconds: Seconds | None = None
    ping_seconds: Seconds | None = None  # the ping interval during a hang in mid-reply

    @classmethod
    def rate_limit(
        cls,
        bucket: BucketName = "input_tokens",
        retry_after: float | None = 1,
        times: int | None = 1,
    ) -> Self:
        return cls(status=429, bucket=bucket, retry_after=retry_after, times=times)

    @classmethod
    def ramp_limit(
        cls, step: int = 100_000, retry_after: float | None = 1, times: int | None = 1
    ) -> Self:
        return cls._from_error(
            limit_errors.build_ramp_limit_error("input_tokens", step, retry_after), times
        )

    @classmethod
    def spend_cap(cls, kind: SpendCap = "enforced", times: int | None = 1) -> Self:
        return cls._from_error(limit_errors.build_spend_cap_error(kind), times)

    @classmethod
    def overloaded(cls, times: int | None = 1) -> Self:
        return cls(status=529, message="Overloaded", times=times)

    @classmethod
    def _from_error(cls, error: ApiError, times: int | None) -> Self:
        return cls(
            status=error.status,
            message=error.error["message"],
            error_code=error.error.get("details", {}).get("error_code"),
            headers=error.headers,
            times=times,
        )


class ScriptedBlock(BaseModel, extra="allow"):
    """A content block in the API's format. Omitted ids and signatures are generated."""

    type: str
    text: str = ""
    thinking: str = ""
    name: str = ""
    hidden_tokens: NonNegativeInt = 0  # thinking that is billed but not shown
    # The exact deltas in which to stream the text, the thinking or the tool's JSON.
    deltas: list[str] | None = None


class Reply(PartialUpdateModel):
    kind: Literal["reply"] = "reply"
    times: PositiveInt | None = 1  # None repeats indefinitely

    content: str | list[str | Json] | None = None  # None generates the default reply
    stop_reason: str | None = None
    stop_details: Json | None = None
    # overrides the counted usage, in the response and the bill
    usage: Json = Field(default_factory=dict)
    model: str | None = None  # echoed, and billed if it has a price
    headers: dict[str, str] = Field(default_factory=dict)
    quirks: list[Quirk] = Field(default_factory=list)

    # These apply even if the key has the `instant` setting.
    delay: Seconds | None = None
    deltas_per_second: Rate | None = None

    fault: Fault | None = None
    # in deltas; in a shorter reply, the fault precedes `message_delta`
    fault_after: NonNegativeInt = 1

    @field_validator("usage")
    @classmethod
    def _validate_usage(cls, usage: Json) -> Json:
        Usage.model_validate(usage)
        return usage

    @field_validator("content")
    @classmethod
    def _validate_content(
        cls, content: str | list[str | Json] | None
    ) -> str | list[str | Json] | None:
        for block in content or ():
            if isinstance(block, dict):
                ScriptedBlock.model_validate(block)
        return content


Step = Reply | Fault


def text(*deltas: str) -> Json:
    """Return a text block that is streamed as exactly these `deltas`."""
    return {"type": "text", "deltas": list(deltas)}


def thinking(thought: str = "") -> Json:
    return {"type": "thinking", "thinking": thought}


def redacted_thinking() -> Json:
    return {"type": "redacted_thinking"}


def tool_use(name: str, input: Json | None = None, *, id: str | None = None) -> Json:
    return {"type": "tool_use", "name": name, "input": input or {}} | ({"id": id} if id else {})


def raw_tool_use(name: str, *deltas: str) -> Json:
    """Return a tool call whose JSON, possibly incomplete, is streamed as exactly these `deltas`."""
    return {"type": "tool_use", "name": name, "deltas": list(deltas)}
