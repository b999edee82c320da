from datetime import datetime

from sqlmodel import Field, SQLModel

from app.core.columns import build_timestamp_column


class LoginSession(SQLModel, table=True):
    """A console cookie is valid only while its row exists. The key is stored only in the cookie."""

    __tablename__ = "sign_ins"

    id: str = Field(primary_key=True)
    expires_at: datetime = build_timestamp_column()
