from datetime import datetime

from sqlalchemy import ForeignKeyConstraint
from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_boolean_column,
    build_created_at_column,
    build_json_column,
    build_timestamp_column,
)


class OAuthProvider(SQLModel, table=True):
    __tablename__ = "oauth_providers"

    tenant_id: str = Field(primary_key=True, foreign_key="tenants.id")
    id: str = Field(primary_key=True)
    authorize_url: str
    token_url: str
    revoke_url: str | None
    return_url: str | None
    verify_browser: bool = build_boolean_column(default=False)
    client_id: str
    encrypted_client_secret: str | None = Field(repr=False)
    auth_method: str
    body_format: str = Field("form", sa_column_kwargs={"server_default": "form"})
    scopes: list[str] = build_json_column()
    scope_separator: str = Field(" ", sa_column_kwargs={"server_default": " "})
    authorize_params: dict[str, str] = build_json_column()
    hosts: list[str] = build_json_column()
    created_at: datetime = build_created_at_column()


class Connection(SQLModel, table=True):
    __tablename__ = "connections"
    __table_args__ = (
        ForeignKeyConstraint(
            ["tenant_id", "provider"],
            ["oauth_providers.tenant_id", "oauth_providers.id"],
            ondelete="CASCADE",
        ),
    )

    tenant_id: str = Field(primary_key=True)
    user_id: str = Field(primary_key=True)
    provider: str = Field(primary_key=True)
    sealed_grant: str = Field(repr=False)
    """A sealed `Grant`. Updates compare and swap this value, so a stale update has no effect."""
    status: str
    """A `revoked` row has no grant. It is kept so that used links cannot be reused."""
    refreshing_until: datetime | None = build_timestamp_column()
    connected_at: datetime = build_timestamp_column()
