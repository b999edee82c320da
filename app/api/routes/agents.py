"""Agent and prompt routes, registered under both /v1/admin (operator) and /v1 (tenant)."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import SkipValidation

from app.agents import service
from app.agents.compatibility import list_model_warnings
from app.agents.models import Head
from app.agents.schemas import AgentSpec, Diff, HeadView, PromptSpec, Rollback, Saved, VersionView
from app.agents.versions import AGENTS, PROMPTS, VersionedResource
from app.api.audit import skip_audit
from app.api.dependencies import AgentWriter, BackendDep, IfMatch, Paging
from app.api.routers import create_admin_router, create_router
from app.billing.price_table import load_prices
from app.caching.lint import lint_agent, lint_prompt
from app.caching.preview import Preview, build_preview
from app.core.ids import OPERATOR
from app.core.limiter import release_request_slot
from app.core.pagination import Page
from app.core.schemas import Slug, VersionNumber
from app.sessions.input import Turn


async def _get_owner(caller: AgentWriter) -> str:
    return caller.owner


async def _parse_dry_run(
    request: Request,
    dry_run: Annotated[bool, Query(description="Return a diff, and store nothing.")] = False,
) -> bool:
    if dry_run:
        await skip_audit(request)
    return dry_run


Owner = Annotated[str, Depends(_get_owner)]
DryRun = Annotated[bool, Depends(_parse_dry_run)]


async def put_prompt(
    id: Slug,
    spec: PromptSpec,
    owner: Owner,
    backend: BackendDep,
    dry_run: DryRun,
    if_match: IfMatch = None,
) -> Saved:
    """Save a prompt. Agents keep their pinned version until they are saved again."""
    async with backend.config_cache.edit(f"prompts:{owner}", dry_run=dry_run) as db:
        saved = await service.put_prompt(db, owner, id, spec, if_match)
        change = await PROMPTS.get_change(db, owner, saved) if dry_run else None
    saved.diff = await PROMPTS.diff(owner, *change) if change else None
    saved.warnings = lint_prompt(spec.text)
    return saved


async def put_agent(
    id: Slug,
    body: SkipValidation[AgentSpec],
    owner: Owner,
    backend: BackendDep,
    dry_run: DryRun,
    if_match: IfMatch = None,
) -> Saved:
    """Save an agent. New sessions use it immediately; open ones keep their prompt and tool list."""
    spec = await service.parse_agent(owner, body)
    async with release_request_slot():
        discovery_warnings = await service.discover_tools(backend, owner, spec)
    async with backend.config_cache.edit(f"agents:{owner}", dry_run=dry_run) as db:
        saved = await service.put_agent(db, owner, id, spec, if_match)
        agent = await service.get_current_agent(db, owner, id)
        saved.warnings = discovery_warnings + lint_agent(agent, await load_prices(db))
        change = await AGENTS.get_change(db, owner, saved) if dry_run else None
    saved.diff = await AGENTS.diff(owner, *change) if change else None
    saved.warnings += list_model_warnings(spec)
    return saved


async def preview_request(id: Slug, turn: Turn, owner: Owner, backend: BackendDep) -> Preview:
    """Preview a session's first request, with its cache breakpoints and tokens per tier."""
    async with backend.db.transaction() as db:
        agent = await service.get_current_agent(db, owner, id)
        prices = await load_prices(db)
    return await build_preview(agent, turn, prices, owner)


def _build_head_view(head: Head) -> HeadView:
    shared = head.owner == OPERATOR
    return HeadView(id=head.id, version=head.version, archived=head.archived, shared=shared)


def _add_prompt_routes(router: APIRouter) -> APIRouter:
    router.put("/{id}")(put_prompt)
    return _add_version_routes(router, PROMPTS)


def _add_agent_routes(router: APIRouter) -> APIRouter:
    router.put("/{id}")(put_agent)
    router.post("/{id}/preview", dependencies=[Depends(skip_audit)])(preview_request)
    return _add_version_routes(router, AGENTS)


def _add_version_routes(router: APIRouter, resource: VersionedResource[Any]) -> APIRouter:
    """Add the routes that prompts and agents have in common."""

    @router.get("", name=f"list_{resource.noun}s")
    async def list_heads(owner: Owner, paging: Paging, backend: BackendDep) -> Page[HeadView]:
        """List your own and the shared definitions. Only the owner can read or change one."""
        order = (resource.head_table.id, resource.head_table.owner)
        return await paging.read_page(
            backend.db, resource.select_visible_heads(owner), _build_head_view, *order
        )

    @router.get("/{id}", name=f"get_{resource.noun}")
    async def get_version(
        id: Slug,
        owner: Owner,
        response: Response,
        backend: BackendDep,
        version: VersionNumber | None = None,
    ) -> VersionView:
        """Get `version`, by default the current one. Its `ETag` can be sent as `If-Match`."""
        async with backend.db.transaction() as db:
            row = await resource.get(db, owner, id, version)
        response.headers["ETag"] = f'"{row.version}"'
        return VersionView.model_validate(row)

    @router.get("/{id}/versions", name=f"list_{resource.noun}_versions")
    async def list_versions(
        id: Slug, owner: Owner, paging: Paging, backend: BackendDep
    ) -> Page[VersionView]:
        """List the versions, newest first."""
        async with backend.db.transaction() as db:
            await resource.get_head(db, owner, id)
        query = resource.select_versions(owner, id)
        return await paging.read_page(
            backend.db,
            query,
            VersionView.model_validate,
            resource.version_table.version,
            descending=True,
        )

    @router.get("/{id}/diff", name=f"diff_{resource.noun}")
    async def diff_versions(
        id: Slug,
        owner: Owner,
        backend: BackendDep,
        since: Annotated[VersionNumber | None, Query(alias="from")] = None,
        to: VersionNumber | None = None,
    ) -> Diff:
        """Compare two versions. `to` defaults to the current one, and `from` to `to` minus 1."""
        async with backend.db.transaction() as db:
            new = await resource.get(db, owner, id, to)
            old = await resource.get(db, owner, id, since or max(new.version - 1, 1))
        return Diff(diff=await resource.diff(owner, old, new))

    @router.post("/{id}/rollback", name=f"roll_back_{resource.noun}")
    async def roll_back(
        id: Slug, body: Rollback, owner: Owner, backend: BackendDep, if_match: IfMatch = None
    ) -> Saved:
        """Save an earlier version's content as the next version."""
        async with backend.config_cache.edit(f"{resource.noun}s:{owner}") as db:
            return await service.roll_back(db, resource, owner, id, body.version, if_match)

    @router.post("/{id}/archive", name=f"archive_{resource.noun}")
    async def archive(id: Slug, owner: Owner, backend: BackendDep) -> HeadView:
        """Reject new uses of it, and keep its history. A PUT restores it."""
        async with backend.config_cache.edit(f"{resource.noun}s:{owner}") as db:
            head = await resource.get_head(db, owner, id)
            head.archived = True
        return _build_head_view(head)

    return router


routers = [
    _add_prompt_routes(create_router("/v1/prompts", "Prompts")),
    _add_agent_routes(create_router("/v1/agents", "Agents")),
    _add_prompt_routes(create_admin_router("/prompts", "Prompts")),
    _add_agent_routes(create_admin_router("/agents", "Agents")),
]
