from datetime import datetime

from sqlmodel import Field, SQLModel

from app.core.columns import build_timestamp_column


class WarmPrefix(SQLModel, table=True):
    """An agent's shared prefix on one route that is scheduled for a refresh."""

    __tablename__ = "warm_prefixes"

    agent_pk: int = Field(primary_key=True, foreign_key="agent_versions.pk")
    account_id: str = Field(primary_key=True)
    model: str = Field(primary_key=True)
    ttl: str
    refreshes_left: int
    refresh_at: datetime = build_timestamp_column(index=True)
