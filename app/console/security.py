"""CSRF protection, and security headers against XSS from model output."""

from urllib.parse import urlsplit

from fastapi import Request
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.console.client import ApiResponseError

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def add_security_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped_app(scope: Scope, receive: Receive, send: Send) -> None:
        is_static = scope["path"].startswith("/console/static/")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if is_static else "no-store, no-transform"
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped_app


async def check_csrf(request: Request) -> None:
    """Reject cross-origin posts. `SameSite` alone allows sibling subdomains, and login CSRF."""
    if request.method != "GET" and not _is_same_origin(request):
        raise ApiResponseError(
            403,
            "This form did not come from the console's own address. If a proxy is in front of "
            "it, have the proxy pass on the Host header, or set WARMLOOP_PUBLIC_URL.",
        )


def _is_same_origin(request: Request) -> bool:
    # Browsers send this header only over HTTPS or to localhost.
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    public_url = request.app.state.settings.public_url or ""
    hosts = (request.headers.get("host"), urlsplit(public_url).netloc)
    return request.headers.get("origin", "").partition("://")[2] in filter(None, hosts)
