from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field, SecretStr, field_validator

from app.core.schemas import Label, RequestModel, ResponseModel
from app.outbound.address_policy import WebUrl

TokenText = Annotated[str, Field(pattern=r"^[!-~]+$", max_length=16_384)]
Host = Annotated[str, Field(pattern=r"^[a-z0-9.-]{1,253}(:[0-9]{1,5})?$")]
ParamValue = Annotated[str, Field(min_length=1, max_length=4096)]

_RESERVED_PARAMS = {"client_id", "response_type", "redirect_uri", "scope", "state"}


class OAuthProviderPut(RequestModel):
    authorize_url: WebUrl = Field(examples=["https://accounts.example.com/authorize"])
    token_url: WebUrl = Field(examples=["https://accounts.example.com/token"])
    revoke_url: WebUrl | None = None
    return_url: WebUrl | None = None
    """Your page that confirms a consent. Without one, the user is shown a code to paste."""
    verify_browser: bool = True
    """With `return_url`, confirming returns a `finish_url`, which works only in the browser that
    consented. If false, confirming connects immediately, so your page must ask the user first."""
    client_id: Label
    client_secret: SecretStr | None = Field(None, max_length=4096)
    """If omitted, the stored secret is kept. Null makes the client public."""
    auth_method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    body_format: Literal["form", "json"] = "form"
    """The encoding of requests to `token_url` and `revoke_url`. Notion and Atlassian use JSON."""
    scopes: list[Label] = Field(default_factory=list, max_length=100)
    scope_separator: Literal[" ", ","] = " "
    """Joins `scopes` in the consent URL. Slack documents a comma."""
    authorize_params: dict[Label, ParamValue] = Field(
        default_factory=dict, max_length=20, examples=[{"access_type": "offline"}]
    )
    hosts: list[Host] = Field(min_length=1, max_length=100, examples=[["api.example.com"]])
    """The only hosts that may receive a user's token: `name`, or `name:port` for one port."""

    @field_validator("authorize_params")
    @classmethod
    def _reject_reserved_params(cls, params: dict[str, str]) -> dict[str, str]:
        if reserved := [
            name for name in params if name in _RESERVED_PARAMS or name.startswith("code_")
        ]:
            raise ValueError(f"Warmloop sets {', '.join(reserved)} itself")
        return params


class OAuthProviderView(ResponseModel):
    tenant_id: str
    id: str
    authorize_url: str
    token_url: str
    revoke_url: str | None
    return_url: str | None
    verify_browser: bool
    client_id: str
    auth_method: str
    body_format: str
    scopes: list[str]
    scope_separator: str
    authorize_params: dict[str, str]
    hosts: list[str]
    created_at: datetime


class TokenResponse(BaseModel):
    """The token fields of a token endpoint's response."""

    access_token: TokenText
    refresh_token: TokenText | None = None
    expires_in: float | None = Field(None, ge=0, le=10**10)


class GrantImport(TokenResponse, RequestModel):
    pass


class Confirm(RequestModel):
    confirmation: TokenText


class ConnectionView(ResponseModel):
    provider: str
    status: Literal["connected", "needs_reconnection"]
    connected_at: datetime


class PendingConnection(ResponseModel):
    provider: str
    status: Literal["pending"]
    finish_url: str
    """Send the user's browser there. It connects the account, and redirects to `return_url`."""


class Link(ResponseModel):
    url: str
    """Open it in the user's browser. Do not share it with anyone else."""
    expires_at: datetime
