from datetime import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from app.auth.caller import USER_SCOPES, Caller, Scope
from app.core.schemas import Label, RequestModel, ResponseModel, Slug, Usd, UtcDatetime
from app.outbound.address_policy import WebUrl


class KeyCreate(RequestModel):
    scopes: list[Scope] = Field(min_length=1, examples=[["runs:write", "runs:read", "usage:read"]])
    name: Label | None = Field(None, examples=["production backend"])
    expires_at: UtcDatetime | None = None


class KeyRotate(RequestModel):
    overlap_seconds: float = Field(3600, ge=0, le=90 * 24 * 3600)
    """How long the old key remains valid."""
    expires_at: UtcDatetime | None = None
    """The new key's expiry. If omitted, the old key's is used. If null, the key never expires."""


class KeyView(ResponseModel):
    id: str
    name: str | None
    scopes: list[str]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None


class NewKey(ResponseModel):
    id: str
    key: str
    """Returned only in this response. Only its hash is stored."""
    scopes: list[str]
    expires_at: datetime | None


class Me(ResponseModel):
    tenant_id: str | None
    """Null for the operator."""
    key_id: str | None
    user: str | None
    scopes: list[str]
    monthly_budget_usd: Usd | None = Field(None, exclude_if=lambda usd: usd is None)
    """Present if the tenant has a budget and the key can read usage."""


# No HMAC: a public key must never be able to sign.
Algorithm = Literal[
    "RS256",
    "RS384",
    "RS512",
    "PS256",
    "PS384",
    "PS512",
    "ES256",
    "ES384",
    "ES512",
    "Ed25519",
    "EdDSA",
]

AudienceClaim = Literal["aud", "client_id", "azp"]
"""In order of precedence."""


def _validate_user_scopes(scopes: list[Scope]) -> list[Scope]:
    if not USER_SCOPES.issuperset(scopes):
        raise ValueError(f"a user can have only {', '.join(sorted(USER_SCOPES))}")
    return scopes


class UserAccess(RequestModel):
    scopes: Annotated[list[Scope], AfterValidator(_validate_user_scopes)] = Field(
        ["runs:write", "runs:read", "approvals:write", "connections:write"], min_length=1
    )
    """Each scope applies only to the user's own resources. The default is limited to the scopes
    that your key has."""
    show_details: bool = False
    """Also show costs, context, and tool inputs and outputs."""

    def restrict_scopes_to(self, grantor: Caller) -> None:
        """Raise `Forbidden` for a scope that `grantor` lacks. Default scopes are narrowed first."""
        if "scopes" not in self.model_fields_set:
            self.scopes = [
                scope for scope in self.scopes if grantor.has_scope(scope)
            ] or self.scopes
        for scope in self.scopes:
            grantor.require_scope(scope)


class IssuerPut(UserAccess):
    issuer: WebUrl = Field(examples=["https://login.example.com"])
    """Must equal the tokens' `iss` claim exactly."""
    audience: Label = Field(examples=["warmloop"])
    audience_claim: AudienceClaim = "aud"
    """The claim that must contain `audience`. Use `client_id` for Cognito access tokens, and `azp`
    for Clerk session tokens."""
    jwks_uri: WebUrl | None = Field(None, examples=[None])
    """The URL of the issuer's public keys. By default, it is found by OIDC discovery."""
    user_claim: Label = "sub"
    """The claim to use as the user id."""
    user_prefix: str | None = Field(
        None, pattern=r"^([A-Za-z0-9._-]{1,63}:)?$", examples=[None, "partner:"]
    )
    """The prefix of this `issuer`'s user ids: empty, or a name and a colon. Issuers with the same
    prefix share their users. By default, empty for the tenant's first issuer, and generated for
    each later one."""
    require_email_verified: bool = True
    """With `user_claim: email`, reject a token that has no `email_verified` claim."""
    algorithms: list[Algorithm] = Field(["RS256", "ES256"], min_length=1)
    agents: list[Slug] | None = Field(None, max_length=100)
    """The agents that this issuer's users may run. By default, all agents."""


class IssuerView(ResponseModel):
    tenant_id: str
    id: str
    issuer: str
    audience: str
    audience_claim: str
    jwks_uri: str | None
    user_claim: str
    user_prefix: str = ""
    require_email_verified: bool
    algorithms: list[str]
    agents: list[str] | None
    scopes: list[str]
    show_details: bool
    created_at: datetime


class SavedIssuer(IssuerView):
    warnings: list[str] = Field(default_factory=list)
    """For example, why the issuer's keys could not be fetched. The issuer is saved regardless."""


class TokenCreate(UserAccess):
    user: Label
    agents: list[Slug] = Field(min_length=1, max_length=30)
    ttl_seconds: int = Field(900, ge=1, le=24 * 3600)


class StandInCreate(RequestModel):
    ttl_seconds: int = Field(900, ge=1, le=3600)


class Token(ResponseModel):
    token: str
    expires_at: datetime
