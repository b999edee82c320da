"""The authenticated caller and its permissions. All tenant and user filters are built here."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self

from sqlalchemy import ColumnElement, and_, true

from app.core.cipher import Sealed
from app.core.errors import Forbidden
from app.core.ids import OPERATOR

Scope = Literal[
    "runs:write",
    "runs:read",
    "usage:read",
    "agents:write",
    "approvals:write",
    "content:erase",
    "content:export",
    "tokens:write",
    "connections:write",
    "files:read",
    "files:write",
    "settings:write",
]

USER_SCOPES: frozenset[Scope] = frozenset(
    {"runs:write", "runs:read", "approvals:write", "connections:write", "files:read", "files:write"}
)
"""The scopes that an end user can have. They apply only to that user's resources."""


class Caller(Sealed, frozen=True):
    """The operator (no tenant, full access), a tenant's API key, or a tenant's end user.

    None removes a restriction, so no field has a default: a missing field must fail validation
    instead of granting access. Issued tokens store the fields by name.
    """

    purpose = "Caller"

    tenant_id: str | None
    key_id: str | None
    issuer_id: str | None
    scopes: frozenset[str]
    expires_at: datetime | None
    user_id: str | None
    agents: frozenset[str] | None
    """None allows all agents."""
    run_id: str | None
    """Set for a token that can only read this run."""
    sees_details: bool
    """Whether the caller can read costs, context, and tool inputs and outputs."""

    @classmethod
    def for_operator(cls) -> Self:
        return cls.for_tenant("").model_copy(update={"tenant_id": None})

    @classmethod
    def for_tenant(
        cls, tenant_id: str, *, key_id: str | None = None, scopes: Iterable[str] = ()
    ) -> Self:
        """Build the caller of a tenant's backend, with access to all of its users and agents."""
        return cls(
            tenant_id=tenant_id,
            key_id=key_id,
            issuer_id=None,
            scopes=frozenset(scopes),
            expires_at=None,
            user_id=None,
            agents=None,
            run_id=None,
            sees_details=True,
        )

    def narrow_to_user(self, user_id: str, *, sees_details: bool) -> Self:
        """Restrict this caller to the resources of `user_id`. No permission is added."""
        if self.user_id is not None:
            return self
        scopes = self.scopes & USER_SCOPES
        sees_details = sees_details and self.sees_details
        return self.model_copy(
            update={"user_id": user_id, "scopes": scopes, "sees_details": sees_details}
        )

    @property
    def is_operator(self) -> bool:
        return self.tenant_id is None

    @property
    def is_browser(self) -> bool:
        return bool(self.user_id or self.run_id)

    @property
    def tenant(self) -> str:
        """The caller's tenant id. Raises `Forbidden` for the operator."""
        if self.tenant_id is None:
            raise Forbidden(
                "tenant_key_required",
                "This request requires a tenant's key, not the operator's. "
                "Create one with POST /v1/admin/tenants/{id}/keys.",
            )
        return self.tenant_id

    @property
    def owner(self) -> str:
        """The owner id for resources that the operator can also own: prompts, agents, secrets."""
        return self.tenant_id or OPERATOR

    def has_scope(self, scope: Scope) -> bool:
        return self.is_operator or scope in self.scopes

    def require_scope(self, scope: Scope) -> None:
        if not self.has_scope(scope):
            message = f"This request requires a key with the scope '{scope}'."
            raise Forbidden("missing_scope", message)

    def reject_run_token(self) -> None:
        if self.run_id is not None:
            raise Forbidden("run_token", "This token can only read its own run.")

    def can_use_agent(self, agent: str) -> bool:
        return self.agents is None or agent in self.agents

    def can_act_for_user(self, user_id: str | None) -> bool:
        return self.user_id in (None, user_id)

    def can_read_run(self, run: Any) -> bool:
        return self.is_operator or (
            run["tenant_id"] == self.tenant_id
            and self.can_act_for_user(run["user_id"])
            and self.can_use_agent(run["agent"])
            and self.run_id in (None, run["id"])
            and (self._can_read_sub_agents or run["parent_id"] is None)
        )

    def build_row_filter(self, table: Any) -> ColumnElement[bool]:
        """Build the SQL equivalent of `can_read_run` for `table`: runs, sessions or calls.

        Raises `Forbidden` for a run token, because the filter does not apply `run_id`.
        """
        self.reject_run_token()
        if self.is_operator:
            return true()
        conditions = [table.tenant_id == self.tenant_id]
        if self.user_id is not None:
            conditions.append(table.user_id == self.user_id)
        if self.agents is not None:
            conditions.append(table.agent.in_(self.agents))
        if not self.sees_details:
            conditions.append(table.depth == 0)
        return and_(*conditions)

    def build_tenant_filter(self, table: Any) -> ColumnElement[bool]:
        """Build a filter for resources that belong to the tenant, not a user, such as webhooks."""
        return true() if self.is_operator else table.tenant_id == self.tenant_id

    @property
    def _can_read_sub_agents(self) -> bool:
        """A sub-agent's input and output are tool details. A run token may name a child run."""
        return self.sees_details or self.run_id is not None
