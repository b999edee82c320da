from typing import Literal

from pydantic import Field

from app.core.schemas import ResponseModel


class ErasureFailure(ResponseModel):
    code: Literal["revocation_failed", "cache_not_erased"]
    message: str
    provider: str | None = None
    """For `revocation_failed`: the OAuth provider."""
    grants: int | None = None
    """For `revocation_failed`: the number of grants that may still be valid at the provider."""


class Erased(ResponseModel):
    sessions: int
    failures: list[ErasureFailure] = Field(default=[], exclude_if=lambda failures: not failures)
    """The steps outside Postgres that failed. Absent if none failed."""
