from datetime import datetime
from typing import Any

from sqlalchemy import Index, UniqueConstraint
from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_boolean_column,
    build_created_at_column,
    build_json_column,
    build_timestamp_column,
)


class Key(SQLModel, table=True):
    __tablename__ = "keys"

    id: str = Field(primary_key=True)
    tenant_id: str = Field(foreign_key="tenants.id", index=True)
    digest: str = Field(unique=True, repr=False)
    name: str | None
    scopes: list[str] = build_json_column()
    created_at: datetime = build_created_at_column()
    expires_at: datetime | None = build_timestamp_column()
    is_rotated: bool = build_boolean_column(default=False)
    original_expires_at: datetime | None = build_timestamp_column()
    """If `is_rotated`: `expires_at` before the overlap shortened it."""
    revoked_at: datetime | None = build_timestamp_column()


class Issuer(SQLModel, table=True):
    """An OIDC issuer whose tokens for `audience` authenticate one tenant's users."""

    __tablename__ = "issuers"
    __table_args__ = (UniqueConstraint("issuer", "audience"),)

    tenant_id: str = Field(primary_key=True, foreign_key="tenants.id")
    id: str = Field(primary_key=True)
    issuer: str
    audience: str
    audience_claim: str = Field("aud", sa_column_kwargs={"server_default": "aud"})
    jwks_uri: str | None = None
    user_claim: str
    require_email_verified: bool = build_boolean_column(default=True)
    algorithms: list[str] = build_json_column()
    agents: list[str] | None = build_json_column()
    scopes: list[str] = build_json_column()
    show_details: bool
    created_at: datetime = build_created_at_column()


class UserPrefix(SQLModel, table=True):
    """The prefix of the user ids of one issuer URL in one tenant.

    The row outlives the registrations, so that a later issuer never inherits these users' data.
    """

    __tablename__ = "user_prefixes"

    tenant_id: str = Field(primary_key=True, foreign_key="tenants.id")
    issuer: str = Field(primary_key=True)
    prefix: str


class AuditEntry(SQLModel, table=True):
    __tablename__ = "audit_entries"
    __table_args__ = (Index("audit_entries_by_tenant", "tenant_id", "id"),)

    id: str = Field(primary_key=True)
    at: datetime = build_created_at_column()
    tenant_id: str | None
    key_id: str | None
    method: str
    path: str
    status: int | None
    result: dict[str, Any] | None = build_json_column(default=None)
