"""Renders pages, and the HTML fragments that are returned for form submissions."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from app.console import charts
from app.console.template_filters import FILTERS, build_stall_descriptions
from app.core import clock

_templates = Environment(
    loader=PackageLoader("app.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def build_url(path: str, /, **query: Any) -> str:
    query_string = urlencode({name: value for name, value in query.items() if value})
    return f"/console/{path}?{query_string}" if query_string else f"/console/{path}"


_templates.filters |= FILTERS
_templates.globals |= {
    "build_url": build_url,
    "charts": charts,
    "now": clock.now,
    "stall_descriptions": build_stall_descriptions(),
}


async def render(request: Request, template: str, status: int = 200, /, **context: Any) -> Response:
    query = dict(request.query_params)
    path = request.scope["path"].removeprefix("/console").removeprefix("/")
    base_context = {
        "current_user": getattr(request.state, "current_user", None),
        "theme": request.cookies.get("warmloop_theme"),
        "path": path,
        "query": query,
        # Builds this page's URL with other query parameters, and resets the pagination.
        "build_current_url": partial(build_url, path, **query | {"page": None}),
    }
    # In a thread, so that rendering does not block this process's streams.
    html = await asyncio.to_thread(
        lambda: _templates.get_template(template).render(base_context | context)
    )
    return HTMLResponse(html, status)


async def render_success(
    request: Request, message: str, warnings: Sequence[str] = (), redirect_path: str = ""
) -> Response:
    """Render a form's success message. With `redirect_path`, the browser then loads that page."""
    response = await render(request, "parts/success.html", message=message, warnings=warnings)
    if redirect_path:
        response.headers["Location"] = build_url(redirect_path)
    return response
