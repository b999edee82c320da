"""Version storage shared by prompts and agents."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlmodel import col, select
from sqlmodel.ext.asyncio.session import AsyncSession
from sqlmodel.sql.expression import SelectOfScalar

from app.agents.diffs import diff_specs, format_agent, format_prompt
from app.agents.models import Agent, AgentVersion, Head, Prompt, PromptVersion, Version
from app.agents.schemas import AgentSpec, Saved
from app.core.errors import Conflict, NotFound, UnprocessableContent
from app.core.ids import OPERATOR
from app.core.isolation.calls import LimitExceeded, call_isolated
from app.core.preconditions import check_if_match
from app.core.sanitize import dumps

_MAX_INLINE_DIFF_CHARACTERS = 10_000
_DIFF_CPU_SECONDS = 20


@dataclass(frozen=True)
class VersionedResource[V: Version]:
    noun: str
    head_table: type[Head]
    version_table: type[V]
    format_spec: Callable[[dict[str, Any]], str]

    def select_visible_heads(self, owner: str) -> SelectOfScalar[Head]:
        return select(self.head_table).where(col(self.head_table.owner).in_([owner, OPERATOR]))

    def select_versions(self, owner: str, id: str) -> SelectOfScalar[V]:
        return select(self.version_table).where(
            self.version_table.owner == owner, self.version_table.id == id
        )

    async def get_head(self, db: AsyncSession, owner: str, id: str) -> Head:
        if head := await db.get(self.head_table, {"owner": owner, "id": id}):
            return head
        if await db.get(self.head_table, {"owner": OPERATOR, "id": id}):
            raise NotFound(self.noun, id, "It is shared: only the operator can read or change it.")
        raise NotFound(self.noun, id)

    async def get(
        self, db: AsyncSession, owner: str, id: str, version_number: int | None = None
    ) -> V:
        """Return one of the versions that `owner` owns, by default the current one."""
        head = await self.get_head(db, owner, id)
        version_number = version_number or head.version
        result = await db.exec(
            self.select_versions(owner, id).where(self.version_table.version == version_number)
        )
        if version := result.first():
            return version
        raise NotFound("version", version_number)

    async def resolve(self, db: AsyncSession, owner: str, id: str, version_number: int | None) -> V:
        """Return the version to use for `id`: that of `owner` if it exists, else the shared one."""
        heads = (
            await db.exec(self.select_visible_heads(owner).where(self.head_table.id == id))
        ).all()
        if not heads:
            raise NotFound(self.noun, id)
        head = min(heads, key=lambda head: (head.archived, head.owner == OPERATOR))
        if head.archived:
            message = f"The {self.noun} '{id}' is archived. PUT it again to restore it."
            raise Conflict(f"{self.noun}_archived", message)
        return await self.get(db, head.owner, id, version_number)

    async def save(self, db: AsyncSession, draft: V, if_match: str | None) -> Saved:
        """Save `draft` as the current version, unless the content is unchanged."""
        head = await db.get(self.head_table, {"owner": draft.owner, "id": draft.id})
        check_if_match(if_match, self.noun, head.version if head else None)
        if head is None:
            head = self.head_table(owner=draft.owner, id=draft.id, version=0)
            db.add(head)
        head.archived = False
        changed = head.version == 0 or (
            _serialize_content(draft)
            != _serialize_content(await self.get(db, draft.owner, draft.id))
        )
        if changed:
            draft.version = head.version = head.version + 1
            db.add(draft)
        return Saved(id=head.id, version=head.version, changed=changed)

    async def diff(self, owner: str, old: V | None, new: V) -> str:
        if old is new:
            return ""
        specs = (old.spec if old else None, new.spec)
        names = (f"{new.id}@{old.version if old else 0}", f"{new.id}@{new.version}")
        if len(dumps(specs)) <= _MAX_INLINE_DIFF_CHARACTERS:
            return diff_specs(self.format_spec, *specs, *names)
        try:
            return await call_isolated(
                owner, _DIFF_CPU_SECONDS, diff_specs, self.format_spec, *specs, *names
            )
        except LimitExceeded as error:
            message = f"The diff {error}. Read the two versions, and compare them yourself."
            raise UnprocessableContent("invalid_request", message) from None

    async def get_change(self, db: AsyncSession, owner: str, saved: Saved) -> tuple[V | None, V]:
        """Return the versions before and after `saved`, detached to survive a rollback."""
        new = await self.get(db, owner, saved.id)
        old: V | None = new
        if saved.changed:
            old = await self.get(db, owner, saved.id, new.version - 1) if new.version > 1 else None
        db.expunge_all()
        return old, new


def _serialize_content(version: Version) -> str:
    spec = version.spec
    if isinstance(version, AgentVersion):  # An older version lacks the defaults of newer fields.
        spec = AgentSpec.load_stored(spec).model_dump(mode="json")
    # Compared as text, because the key order of a schema is visible to the model.
    return dumps([spec, getattr(version, "prompt_pk", None)])


PROMPTS = VersionedResource("prompt", Prompt, PromptVersion, format_prompt)
AGENTS = VersionedResource("agent", Agent, AgentVersion, format_agent)
