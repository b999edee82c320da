"""Tools that send one HTTP request."""

from typing import Literal, Self

from pydantic import Field, model_validator

from app.outbound.address_policy import WebUrl
from app.tools.specs.base import Effect, ObjectSchema, ToolFunction, ToolName
from app.tools.specs.remote import RemoteTool, find_header_placeholders
from app.tools.templates import PLACEHOLDER, split_origin

CALLER_PLACEHOLDERS = ("warmloop.tenant", "warmloop.user")


class HttpTool(RemoteTool):
    """Sends its input in the URL, the headers and a JSON body. The response is the result."""

    type: Literal["http"]
    name: ToolName = Field(examples=["get_order"])
    description: str = Field("", examples=["Look an order up by its id."])
    input_schema: ObjectSchema
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "POST"
    url: WebUrl = Field(examples=["https://shop.example.com/orders/{id}"])
    """After the host, it may contain `{property}`, `{warmloop.tenant}` and `{warmloop.user}`."""
    query: dict[str, str] = Field(default_factory=dict, max_length=50, examples=[{}])
    """Supports the same placeholders as `url`, as does `headers`. A parameter or a header whose
    value is missing is omitted."""
    body: str = Field("all", examples=["all"])
    """`all` sends the whole input; `remaining`, the input without what `url`, `query` and `headers`
    use; `{property}`, that property's value. `GET` has no body, and `DELETE` only a `{property}`.
    Any unused input is sent as query parameters."""
    effect: Effect = "once"
    """After a crash, `read` and `idempotent` calls are retried. A `once` call is not: its result
    says that the outcome is unknown."""
    cache_seconds: int = Field(0, ge=0, le=3600)
    """For a `read` tool: the TTL of a cached result, per tenant, user and input."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if "{" in split_origin(self.url)[0]:
            raise ValueError("the host of `url` cannot contain a placeholder")
        known_names = {*self.input_schema.get("properties", ()), *CALLER_PLACEHOLDERS}
        if (
            unknown_names := {*PLACEHOLDER.findall(" ".join([self.url, *self.query.values()]))}
            - known_names
        ):
            raise ValueError(f"{{{min(unknown_names)}}} is not a property of `input_schema`")
        if unknown_names := find_header_placeholders(self.headers) - known_names:
            raise ValueError(
                "`headers` can contain only secrets, the caller and properties of `input_schema`, "
                f"not {{{min(unknown_names)}}}"
            )
        if self.body not in ("all", "remaining"):
            if self.body_property not in self.input_schema.get("properties", ()):
                raise ValueError("`body` must be all, remaining or a {property} of `input_schema`")
            if self.method == "GET":
                raise ValueError("a GET request has no body, so `body` cannot name a property")
        if self.cache_seconds and self.effect != "read":
            raise ValueError("only a tool with `effect: read` can have `cache_seconds`")
        return self

    @property
    def body_property(self) -> str | None:
        match = PLACEHOLDER.fullmatch(self.body)
        return match[1] if match else None

    def list_functions(self) -> list[ToolFunction]:
        return [ToolFunction(self, self.name, self.description, self.input_schema, self.effect)]
