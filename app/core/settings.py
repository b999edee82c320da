"""Every setting, read from `WARMLOOP_*` environment variables."""

from typing import Literal

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict
from pydantic import Field, SecretStr, ValidationError, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, SettingsConfigDict
from redis.asyncio.connection import parse_url

from app.core.errors import StartupError


class DatabaseSettings(BaseSettings):
    """The settings that `warmloop migrate` requires."""

    model_config = SettingsConfigDict(env_prefix="WARMLOOP_", env_ignore_empty=True)

    database_url: str = Field(pattern=r"^postgres(ql)?://", repr=False)
    database_pool_size: int = Field(8, ge=1)

    @field_validator("database_url")
    @classmethod
    def _validate_database_url(cls, url: str) -> str:
        try:
            conninfo_to_dict(url)
        except ProgrammingError:  # Its message would quote the password.
            raise ValueError("is not a valid URL; percent-encode special characters") from None
        return url


class Settings(DatabaseSettings):
    redis_url: str = Field(pattern=r"^rediss?://", repr=False)
    admin_key: SecretStr = Field(min_length=16)
    secret_key: SecretStr = Field(min_length=32)
    previous_secret_key: SecretStr | None = Field(None, min_length=32)
    metrics_key: SecretStr | None = Field(None, min_length=16)
    public_url: str | None = Field(None, pattern=r"^https?://[^?#]*[^/?#]$")
    allowed_private_hosts: str = ""
    operator_private_hosts: str = ""
    log_level: str = Field("INFO", pattern="^(DEBUG|INFO|WARNING|ERROR)$")
    log_format: Literal["json", "text"] = "json"

    max_body_bytes: int = Field(32 * 1024 * 1024, ge=1024)
    requests_per_second: float = Field(1000, gt=0)
    ping_seconds: float = Field(10, gt=0)
    send_timeout_seconds: float = Field(30, gt=0)

    worker_slots: int = Field(1000, ge=1)
    worker_context_bytes: int = Field(256 * 1024 * 1024, ge=1024 * 1024)
    worker_host: str = "0.0.0.0"
    worker_port: int | None = Field(None, ge=1, le=65535)
    lease_seconds: float = Field(3, ge=1)
    shutdown_grace_seconds: float = Field(25, ge=0)
    max_attempts: int = Field(6, ge=1)
    provider_silence_seconds: float = Field(300, gt=0)

    event_retention_days: float | None = Field(None, gt=0)
    transcript_retention_days: float | None = Field(None, gt=0)

    @field_validator("redis_url")
    @classmethod
    def _validate_redis_url(cls, url: str) -> str:
        try:
            parse_url(url)
        except ValueError:
            raise ValueError("is not a valid URL; percent-encode special characters") from None
        return url


def load_settings[S: DatabaseSettings](settings_type: type[S]) -> S:
    try:
        return settings_type()
    except ValidationError as error:
        raise StartupError("; ".join(map(_format_setting_error, error.errors()))) from None


def _format_setting_error(error: ErrorDetails) -> str:
    match error["type"]:
        case "missing":
            reason = "not set"
        case "too_short":
            reason = f"must have at least {error['ctx']['min_length']} characters"
        case _:
            reason = error["msg"].removeprefix("Value error, ")
    return f"WARMLOOP_{str(error['loc'][0]).upper()}: {reason}"
