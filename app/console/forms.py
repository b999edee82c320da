"""Form and query fields. Values are passed to the API as text, and it validates them."""

from typing import Annotated

from fastapi import Depends, Request
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import ImmutableMultiDict

from app.console.client import ApiResponseError
from app.console.current_user import CurrentUser
from app.core.schemas import Slug

_MAX_FIELDS = 30
_SLUG: TypeAdapter[str] = TypeAdapter(Slug)


class FormFields:
    def __init__(self, values: ImmutableMultiDict[str, object]) -> None:
        self._values = values

    def __getitem__(self, name: str) -> str:
        return self.get_text(name).strip()

    def get_text(self, name: str) -> str:
        """Return the unstripped value, with the browser's CRLF line breaks converted to LF."""
        return normalize_newlines(str(self._values.get(name, "")))

    def get_slug(self, name: str) -> str:
        """Return a value that is validated as safe in a URL path."""
        try:
            return _SLUG.validate_python(self[name])
        except ValidationError:
            rule = "use up to 128 letters, digits and ._-, starting with a letter or digit"
            raise ApiResponseError(422, f"{name}: {rule}.") from None

    def get_all(self, name: str) -> list[str]:
        return [str(value) for value in self._values.getlist(name)]

    def get_words(self, name: str) -> list[str]:
        return self[name].replace(",", " ").split()

    def get_non_empty(self, *names: str, prefix: str = "") -> dict[str, str]:
        return {name: value for name in names if (value := self[prefix + name])}


def normalize_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


async def read_form(request: Request, max_bytes: int) -> FormFields:
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise ApiResponseError(413, f"The form is larger than the limit of {max_bytes:,} bytes.")
    form = await request.form(max_files=0, max_fields=_MAX_FIELDS, max_part_size=max_bytes)
    return FormFields(ImmutableMultiDict(form.multi_items()))


async def _get_form_fields(request: Request, _: CurrentUser) -> FormFields:
    return await read_form(request, request.app.state.settings.max_body_bytes)


async def _get_query_fields(request: Request) -> FormFields:
    return FormFields(ImmutableMultiDict(request.query_params.multi_items()))


Form = Annotated[FormFields, Depends(_get_form_fields)]
Query = Annotated[FormFields, Depends(_get_query_fields)]
