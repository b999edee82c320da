"""Column and index definitions for which SQLModel's defaults do not fit."""

from typing import Any

from sqlalchemy import JSON, BigInteger, Column, DateTime, Identity, Index, func, text
from sqlmodel import Field


def build_serial_column() -> Any:
    return Field(default=None, sa_column=Column(BigInteger, Identity(), primary_key=True))


def build_timestamp_column(**options: Any) -> Any:
    return Field(default=None, sa_type=DateTime(timezone=True), **options)


def build_created_at_column() -> Any:
    return build_timestamp_column(sa_column_kwargs={"server_default": func.now()})


def build_json_column(**options: Any) -> Any:
    """Use `json`, not `jsonb`: `jsonb` reorders keys, and a reordered prefix misses the cache."""
    return Field(sa_type=JSON(none_as_null=True), **options)


def build_counter_column() -> Any:
    return Field(default=0, sa_column_kwargs={"server_default": "0"})


def build_boolean_column(*, default: bool) -> Any:
    return Field(default=default, sa_column_kwargs={"server_default": str(default).lower()})


def build_partial_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, postgresql_where=text(where), unique=unique)
