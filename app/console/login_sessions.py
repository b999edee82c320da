"""Login sessions. The key is stored only in an encrypted cookie, which signing out invalidates."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from app.core.background import DATASTORE_ERRORS, run_until
from app.core.cipher import Cipher, Sealed
from app.core.db import Database
from app.core.ids import generate_id

_COOKIE_NAME = "warmloop_console"
_COOKIE_PATH = "/console"
_TTL_SECONDS = 12 * 3600
_POLL_INTERVAL_SECONDS = 2

_INSERT_SESSION = f"""
INSERT INTO sign_ins VALUES (%(id)s, now() + interval '{_TTL_SECONDS} seconds')
ON CONFLICT DO NOTHING
"""
_SELECT_ACTIVE_SESSION = "SELECT id FROM sign_ins WHERE id = %(id)s AND expires_at > now()"
_DELETE_SESSION = "DELETE FROM sign_ins WHERE id = %(id)s"


class LoginCookie(Sealed):
    purpose = "SignIn"

    id: str
    key: str


@dataclass(frozen=True)
class LoginSessionStore:
    db: Database
    cipher: Cipher

    async def open(self, request: Request, response: Response, key: str) -> None:
        # The new cookie replaces the old one, whose session could then no longer be closed.
        await self._delete_session(request)
        cookie = LoginCookie(id=generate_id("sign"), key=key)
        await self.db.fetch(_INSERT_SESSION, {"id": cookie.id})
        response.set_cookie(
            _COOKIE_NAME,
            self.cipher.seal(cookie),
            max_age=_TTL_SECONDS,
            path=_COOKIE_PATH,
            # TLS terminates at a proxy, so only the browser's `Origin` header has the scheme.
            secure=request.headers.get("origin", "").startswith("https:"),
            httponly=True,
            samesite="strict",
        )

    async def get_key(self, request: Request) -> str | None:
        cookie = self._read_cookie(request)
        if cookie and await self.db.fetch_one(_SELECT_ACTIVE_SESSION, {"id": cookie.id}):
            return cookie.key
        return None

    async def close(self, request: Request, response: Response) -> None:
        await self._delete_session(request)
        response.delete_cookie(_COOKIE_NAME, path=_COOKIE_PATH)

    async def wait_until_closed(self, request: Request) -> None:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            with suppress(*DATASTORE_ERRORS):
                if not await self.get_key(request):
                    return

    async def _delete_session(self, request: Request) -> None:
        if cookie := self._read_cookie(request):
            await self.db.fetch(_DELETE_SESSION, {"id": cookie.id})

    def _read_cookie(self, request: Request) -> LoginCookie | None:
        return self.cipher.unseal(LoginCookie, request.cookies.get(_COOKIE_NAME, ""))


class SessionBoundResponse(Response):
    """A stream that ends when the login session does. The API checks only the key."""

    def __init__(self, stream: Response, request: Request) -> None:
        super().__init__()
        self._stream = stream
        self._request = request

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        login_sessions: LoginSessionStore = self._request.app.state.login_sessions
        is_complete = await run_until(
            self._stream(scope, receive, send), stop=login_sessions.wait_until_closed(self._request)
        )
        if not is_complete:
            await send({"type": "http.response.body"})
