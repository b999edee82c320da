from datetime import datetime

from sqlmodel import Field, SQLModel

from app.core.columns import build_timestamp_column


class Secret(SQLModel, table=True):
    __tablename__ = "secrets"

    owner: str = Field(primary_key=True)
    name: str = Field(primary_key=True)
    encrypted_value: str = Field(repr=False)
    updated_at: datetime = build_timestamp_column()
