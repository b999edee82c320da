from datetime import datetime

from sqlalchemy import ForeignKeyConstraint, Index
from sqlmodel import Field, SQLModel

from app.core.columns import (
    build_counter_column,
    build_created_at_column,
    build_json_column,
    build_partial_index,
    build_timestamp_column,
)


class Webhook(SQLModel, table=True):
    __tablename__ = "webhooks"

    tenant_id: str = Field(primary_key=True, foreign_key="tenants.id")
    id: str = Field(primary_key=True)
    url: str
    events: list[str] = build_json_column()
    encrypted_secret: str = Field(repr=False)
    created_at: datetime = build_created_at_column()


class Delivery(SQLModel, table=True):
    """An undelivered webhook event. The row is deleted after a successful delivery."""

    __tablename__ = "deliveries"
    __table_args__ = (
        ForeignKeyConstraint(
            ["tenant_id", "webhook_id"], ["webhooks.tenant_id", "webhooks.id"], ondelete="CASCADE"
        ),
        Index("deliveries_by_webhook", "tenant_id", "webhook_id", "next_attempt_at"),
        build_partial_index(
            "due_deliveries", "next_attempt_at", where="next_attempt_at IS NOT NULL"
        ),
    )

    id: str = Field(primary_key=True)
    tenant_id: str
    webhook_id: str
    run_id: str | None = Field(foreign_key="runs.id", ondelete="CASCADE", index=True)
    event: str
    data: str
    attempts: int = build_counter_column()
    last_error: str | None
    next_attempt_at: datetime | None = build_timestamp_column()
    """None after the last attempt has failed."""
    created_at: datetime = build_created_at_column()
