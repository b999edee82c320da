"""Types that every part of the API shares."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationError,
)

from app.core.errors import UnprocessableContent


class RequestModel(BaseModel):
    """A request body. Unknown fields are rejected, so that a typo is never ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class ResponseModel(BaseModel):
    """A response body."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Problem(ResponseModel):
    code: str
    message: str


def format_validation_errors(errors: Sequence[Mapping[str, Any]]) -> str:
    """List the first 5 invalid fields. Values are omitted, because they may be credentials."""
    return "; ".join(
        f"{'.'.join(map(str, error['loc']))[:200] or 'content'}: "
        f"{error['msg'].removeprefix('Value error, ')[:500]}"
        for error in errors[:5]
    )


def validate_model[Model: BaseModel](
    model: type[Model], value: object, context: str | None = None
) -> Model:
    """Validate input that FastAPI has not as `model`. Raises `UnprocessableContent`."""
    try:
        return model.model_validate(value, context=context)
    except ValidationError as error:
        raise UnprocessableContent(
            "invalid_request", format_validation_errors(error.errors())
        ) from None


def _validate_not_blank(text: str) -> str:
    if not text or text.isspace():
        raise ValueError("must not be blank")
    return text


def _validate_header_value(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not (text and text.isascii() and text.isprintable()):
        raise ValueError("must be printable ASCII")
    return SecretStr(text)


def _validate_path_segment(text: str) -> str:
    if "/" in text or text in (".", "..") or not text.isprintable() or "\ufffd" in text:
        raise ValueError("must be printable, with no slash, and not '.' or '..'")
    return text


def _validate_datetime(time: datetime) -> datetime:
    if not 1970 <= time.year < 3000:
        raise ValueError("must be between the years 1970 and 2999")
    return time if time.tzinfo else time.replace(tzinfo=UTC)


HeaderSecret = Annotated[SecretStr, Field(max_length=8192), AfterValidator(_validate_header_value)]
UtcDatetime = Annotated[datetime, AfterValidator(_validate_datetime)]
Slug = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$")]
ModelId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}$")]
SessionId = Annotated[
    str, Field(min_length=1, max_length=256), AfterValidator(_validate_path_segment)
]
NonBlank = Annotated[str, AfterValidator(_validate_not_blank)]
Label = Annotated[str, Field(min_length=1, max_length=256)]
VersionNumber = Annotated[int, Field(ge=1, lt=2**31)]

# A `Decimal` in Python, serialized as a JSON number.
Usd = Annotated[Decimal, PlainSerializer(float, return_type=float, when_used="json")]
Amount = Annotated[Usd, Field(ge=0, le=10**9, decimal_places=20)]
