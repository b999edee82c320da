"""The pages of agents and prompts: edit, check, compare and roll back."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.console.client import ApiResponseError, Json
from app.console.current_user import CurrentUser
from app.console.editor_formats import AGENT, PROMPT, EditorFormat
from app.console.forms import Form
from app.console.rendering import render, render_success
from app.core.schemas import Slug

router = APIRouter()

_VERSIONS_PER_PAGE = 10  # Each version includes its full text.


def _add_routes(editor_format: EditorFormat) -> None:
    collection = f"{editor_format.noun}s"

    @router.get(f"/{collection}")
    async def list_definitions(request: Request, user: CurrentUser, page: str = "") -> Response:
        heads = await user.api.get_page(f"/v1/{collection}", page=page)
        if not user.is_operator:  # A tenant can neither use nor restore these.
            heads["data"] = [
                head for head in heads["data"] if not (head["shared"] and head["archived"])
            ]
        return await render(request, "documents.html", editor_format=editor_format, heads=heads)

    @router.get(f"/{collection}/_new")
    async def show_new_definition(request: Request, user: CurrentUser) -> Response:
        await user.api.get(
            f"/v1/{collection}", limit=1
        )  # Check permission before showing the form.
        return await render(request, "editor.html", editor_format=editor_format, current=None)

    @router.get(f"/{collection}/{{id}}")
    async def show_editor(
        request: Request, user: CurrentUser, id: Slug, page: str = ""
    ) -> Response:
        current, versions = await asyncio.gather(
            user.api.get(f"/v1/{collection}/{id}"),
            user.api.get(f"/v1/{collection}/{id}/versions", page=page, limit=_VERSIONS_PER_PAGE),
        )
        prompt = current["spec"].get("prompt")
        latest_prompt = await user.api.get_or_none(f"/v1/prompts/{prompt}") if prompt else None
        context = {"current": current, "versions": versions, "latest_prompt": latest_prompt}
        return await render(request, "editor.html", editor_format=editor_format, **context)

    @router.get(f"/{collection}/{{id}}/diff")
    async def show_diff(
        request: Request,
        user: CurrentUser,
        id: Slug,
        since: Annotated[int, Query(alias="from")],
        to: int,
    ) -> Response:
        current, changes = await asyncio.gather(
            user.api.get(f"/v1/{collection}/{id}"),
            user.api.get(f"/v1/{collection}/{id}/diff", **{"from": since, "to": to}),
        )
        context = {"since": since, "to": to, "diff": changes["diff"]}
        return await render(
            request, "diff.html", editor_format=editor_format, current=current, **context
        )

    @router.post(f"/{collection}")
    async def save_definition(request: Request, user: CurrentUser, form: Form) -> Response:
        id = form.get_slug("id")
        text = form.get_text("text")
        base_version = form["overwrite"] or form["version"]
        path = f"/v1/{collection}/{id}"
        current = await user.api.get_or_none(path)
        if current and not base_version:
            message = f"id: you already have the {editor_format.noun} '{id}'. Choose another id."
            raise ApiResponseError(409, message)
        stored_spec = current["spec"] if current else None
        spec = await asyncio.to_thread(editor_format.build_body, text, stored_spec)
        is_stale = bool(current) and base_version != str(current["version"])
        if is_stale or form["action"] == "check":
            dry_run = await user.api.send("PUT", path, spec, dry_run=True)
            template, status = ("conflict", 412) if is_stale else ("checked", 200)
            return await render(
                request, f"parts/{template}.html", status, dry_run=dry_run, current=current
            )
        saved = await user.api.send("PUT", path, spec, if_match=base_version)
        return await _render_saved(request, editor_format, saved)

    @router.post(f"/{collection}/{{id}}/rollback")
    async def roll_back_definition(
        request: Request, user: CurrentUser, id: Slug, form: Form
    ) -> Response:
        path = f"/v1/{collection}/{id}/rollback"
        body = {"version": form["to"]}
        saved = await user.api.send("POST", path, body, if_match=form["version"])
        return await _render_saved(request, editor_format, saved)

    @router.post(f"/{collection}/{{id}}/archive")
    async def archive_definition(request: Request, user: CurrentUser, id: Slug) -> Response:
        await user.api.send("POST", f"/v1/{collection}/{id}/archive")
        return await render_success(
            request, f"Archived {id}. Saving it again restores it.", redirect_path=collection
        )


@router.post("/agents/{id}/prompt")
async def pin_prompt(request: Request, user: CurrentUser, id: Slug, form: Form) -> Response:
    path = f"/v1/agents/{id}"
    spec = (await user.api.get(path))["spec"] | form.get_non_empty("prompt_version")
    saved = await user.api.send("PUT", path, spec, if_match=form["version"])
    return await _render_saved(request, AGENT, saved)


async def _render_saved(request: Request, editor_format: EditorFormat, saved: Json) -> Response:
    message = (
        f"Saved {saved['id']} as version {saved['version']}. {editor_format.save_note}"
        if saved["changed"]
        else f"Nothing changed, so {saved['id']} is still at version {saved['version']}."
    )
    return await render_success(
        request, message, saved["warnings"], redirect_path=f"{editor_format.noun}s/{saved['id']}"
    )


_add_routes(AGENT)
_add_routes(PROMPT)
