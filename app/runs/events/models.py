from datetime import datetime

from sqlmodel import Field, SQLModel

from app.core.columns import build_created_at_column


class Event(SQLModel, table=True):
    """A run's durable events, numbered from 1. A step's text is stored as one `text.delta`."""

    __tablename__ = "events"

    run_id: str = Field(primary_key=True, foreign_key="runs.id", ondelete="CASCADE")
    seq: int = Field(primary_key=True)
    name: str
    data: str
    at: datetime = build_created_at_column()
