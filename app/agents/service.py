"""Saves prompts and agents, and loads the agent version for a run."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlmodel.ext.asyncio.session import AsyncSession

from app.agents.compatibility import check_server_tools
from app.agents.models import AgentVersion, PromptVersion, Version
from app.agents.schemas import AgentSpec, PromptSpec, Saved
from app.agents.versions import AGENTS, PROMPTS, VersionedResource
from app.backend import Backend
from app.billing.price_table import load_prices
from app.core.config_cache import depends_on, mark_immutable
from app.core.errors import Forbidden, NotFound, UnprocessableContent
from app.core.ids import OPERATOR, generate_secret
from app.core.schemas import validate_model
from app.providers.output_format import UnsupportedSchema, reduce_schema
from app.tools.json_schema.save_checks import normalize_agent, run_checks
from app.tools.mcp_client.discovery import discover_mcp_tools
from app.tools.specs.base import CHECKED_CONTEXT, ToolFunction
from app.tools.specs.mcp import McpTool


@dataclass(frozen=True, eq=False)
class PinnedAgent:
    """An agent version together with its pinned prompt text."""

    pk: int
    owner: str
    id: str
    version: int
    spec: AgentSpec
    prompt: str
    owns_prompt: bool
    canary: str

    @cached_property
    def output_format(self) -> dict[str, Any] | None:
        """The reduced `output_schema`. None if it is unset or the provider cannot enforce it.

        An unenforceable schema is included in the system prompt instead.
        """
        schema = self.spec.output_schema
        if not schema:
            return schema
        try:
            return reduce_schema(schema)
        except UnsupportedSchema:
            return None


async def put_prompt(
    db: AsyncSession, owner: str, id: str, spec: PromptSpec, if_match: str | None
) -> Saved:
    return await PROMPTS.save(
        db, PromptVersion(owner=owner, id=id, spec=spec.model_dump()), if_match
    )


async def parse_agent(owner: str, body: object) -> AgentSpec:
    return validate_model(
        AgentSpec, await run_checks(owner, "", normalize_agent, body), CHECKED_CONTEXT
    )


async def discover_tools(backend: Backend, owner: str, spec: AgentSpec) -> list[str]:
    """Populate the tool list of each MCP server in `spec`, and return warnings."""
    servers = [tool for tool in spec.tools if isinstance(tool, McpTool)]
    warnings = [
        warning for tool in servers for warning in await discover_mcp_tools(tool, backend, owner)
    ]
    # Revalidate: discovered tools can duplicate names, and their patterns count toward the limits.
    if servers:
        await parse_agent(owner, spec.model_dump())
    return warnings


async def put_agent(
    db: AsyncSession, owner: str, id: str, spec: AgentSpec, if_match: str | None
) -> Saved:
    if spec.accounts and owner != OPERATOR:
        raise Forbidden("operator_key_required", "Only the operator can set `accounts`.")
    prices = await load_prices(db)
    for model in filter(None, [*spec.models, spec.compaction_model]):
        prices.require(model)
    check_server_tools(spec)
    try:
        prompt = await PROMPTS.resolve(db, owner, spec.prompt, spec.prompt_version)
    except NotFound as error:
        raise UnprocessableContent(error.code, f"prompt: {error.message}") from None
    pinned_spec = spec.model_dump(mode="json") | {"prompt_version": prompt.version}
    draft = AgentVersion(
        owner=owner, id=id, spec=pinned_spec, prompt_pk=prompt.pk, canary=generate_secret()
    )
    return await AGENTS.save(db, draft, if_match)


async def roll_back[V: Version](
    db: AsyncSession,
    resource: VersionedResource[V],
    owner: str,
    id: str,
    version_number: int,
    if_match: str | None,
) -> Saved:
    """Save the content of `version_number` as a new version. The history is append-only."""
    old = await resource.get(db, owner, id, version_number)
    draft = resource.version_table(**old.model_dump(exclude={"pk", "version", "created_at"}))
    if isinstance(draft, AgentVersion):
        draft.canary = generate_secret()
    return await resource.save(db, draft, if_match)


@depends_on(lambda tenant_id, *_: [f"agents:{tenant_id}", f"agents:{OPERATOR}"])
async def resolve_agent(
    db: AsyncSession, tenant_id: str, id: str, version_number: int | None
) -> AgentVersion:
    return await AGENTS.resolve(db, tenant_id, id, version_number)


@mark_immutable
async def get_pinned_agent(db: AsyncSession, pk: int) -> PinnedAgent:
    version = await db.get_one(AgentVersion, pk)
    prompt = await db.get_one(PromptVersion, version.prompt_pk)
    return PinnedAgent(
        pk=pk,
        owner=version.owner,
        id=version.id,
        version=version.version,
        spec=AgentSpec.load_stored(version.spec),
        prompt=prompt.spec["text"],
        owns_prompt=prompt.owner == version.owner,
        canary=version.canary,
    )


async def get_current_agent(db: AsyncSession, owner: str, id: str) -> PinnedAgent:
    return await get_pinned_agent(db, (await AGENTS.get(db, owner, id)).pk)


@depends_on(lambda owner, id: [f"agents:{owner}"])
async def get_current_spec(db: AsyncSession, owner: str, id: str) -> AgentSpec:
    """Return the latest spec, which sets the agent's permissions even for sessions on older
    versions.
    """
    return AgentSpec.load_stored((await AGENTS.get(db, owner, id)).spec)


@depends_on(lambda owner, id: [f"agents:{owner}"])
async def get_current_functions(db: AsyncSession, owner: str, id: str) -> dict[str, ToolFunction]:
    tools = (await get_current_spec(db, owner, id)).tools
    return {function.name: function for tool in tools for function in tool.list_functions()}
