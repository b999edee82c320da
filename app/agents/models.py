"""Tables for prompts and agents. Each has a head row that points to its current version."""

from datetime import datetime
from typing import Any

from sqlalchemy import UniqueConstraint
from sqlmodel import Field, SQLModel

from app.core.columns import build_created_at_column, build_json_column


class Head(SQLModel):
    owner: str = Field(primary_key=True)
    id: str = Field(primary_key=True)
    version: int
    archived: bool = False


class Version(SQLModel):
    """Immutable once written."""

    pk: int = Field(default=None, primary_key=True)
    owner: str
    id: str
    version: int = 0
    spec: dict[str, Any] = build_json_column()
    created_at: datetime = build_created_at_column()


class Prompt(Head, table=True):
    __tablename__ = "prompts"


class PromptVersion(Version, table=True):
    __tablename__ = "prompt_versions"
    __table_args__ = (UniqueConstraint("owner", "id", "version"),)


class Agent(Head, table=True):
    __tablename__ = "agents"


class AgentVersion(Version, table=True):
    __tablename__ = "agent_versions"
    __table_args__ = (UniqueConstraint("owner", "id", "version"),)

    prompt_pk: int = Field(foreign_key="prompt_versions.pk")
    canary: str = Field(repr=False)
