from datetime import datetime

from sqlmodel import Field, SQLModel

from app.core.columns import build_created_at_column


class File(SQLModel, table=True):
    __tablename__ = "files"

    tenant_id: str = Field(primary_key=True)
    user_id: str = Field(primary_key=True)
    path: str = Field(primary_key=True)
    size: int
    content: bytes = Field(repr=False)
    updated_at: datetime = build_created_at_column()
