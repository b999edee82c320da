import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.auth import tokens
from app.console.client import ApiResponseError
from app.console.current_user import CurrentUser
from app.console.forms import read_form
from app.console.rendering import build_url, render

router = APIRouter()

_MAX_FORM_BYTES = 16_384
_CONSOLE_PATH = re.compile(r"/console/\w[ -~]*")


@router.get("")
@router.get("/")
async def redirect_to_first_page(user: CurrentUser) -> Response:
    if not user.menu_items:
        raise ApiResponseError(
            403, "This key's scopes open no page here. Sign in with another key."
        )
    return RedirectResponse(build_url(user.menu_items[0].path), 303)


@router.get("/sign-in")
async def show_sign_in(request: Request) -> Response:
    return await render(request, "sign_in.html", problem=None)


@router.post("/sign-in")
async def sign_in(request: Request, next: str = "") -> Response:
    key = (await read_form(request, _MAX_FORM_BYTES))["key"]
    try:
        me = await request.app.state.api.with_key(key).get("/v1/me")
    except ApiResponseError as error:
        unknown_key_message = "That key is not known here, or it has expired or been revoked."
        problem = unknown_key_message if error.status == 401 else error.message
        return await render(request, "sign_in.html", error.status, problem=problem)
    if me["user"] or key.startswith(tokens.PREFIX):
        problem = "That is a token, for one user or for a short time. Sign in with a key."
        return await render(request, "sign_in.html", 403, problem=problem)
    response = RedirectResponse(next if _CONSOLE_PATH.fullmatch(next) else "/console", 303)
    await request.app.state.login_sessions.open(request, response, key)
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    response = RedirectResponse(build_url("sign-in"), 303)
    await request.app.state.login_sessions.close(request, response)
    return response
