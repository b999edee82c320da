from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from app.core.schemas import HeaderSecret, Label, ModelId, RequestModel, ResponseModel
from app.outbound.address_policy import WebUrl
from app.providers.bedrock import BEDROCK_BUCKETS, Bedrock, BedrockId
from app.providers.rate_limits import BUCKETS, USAGE_DIMENSIONS, Bucket

PerMinute = Annotated[int, Field(ge=1, le=10**12)]


class Ramp(RequestModel):
    input_tokens: PerMinute | None = None
    output_tokens: PerMinute | None = None


class Limits(Ramp):
    requests: PerMinute | None = None
    tokens: PerMinute | None = None
    """Bedrock's quota, which counts input and output together."""

    def get_bucket_limits(self) -> dict[Bucket, int]:
        return {bucket: limit for bucket in BUCKETS if (limit := getattr(self, bucket))}


class _AwsKeys(RequestModel):
    access_key_id: HeaderSecret | None = None
    secret_access_key: HeaderSecret | None = None
    session_token: HeaderSecret | None = None

    @property
    def keys(self) -> dict[str, str]:
        secrets = ((name, value) for name, value in self if isinstance(value, SecretStr))
        return {name: value.get_secret_value() for name, value in secrets}

    @model_validator(mode="after")
    def _check_key_pair(self) -> Self:
        if self.keys and not (self.access_key_id and self.secret_access_key):
            raise ValueError("give both `access_key_id` and `secret_access_key`")
        return self


class AwsPut(_AwsKeys):
    """An omitted field keeps its stored value."""

    region: str | None = Field(None, examples=["us-east-1"])
    """Required for a new Bedrock account."""
    inference_profile: str | None = Field(None, examples=["global"])
    """Where calls may be served: `global`, a geography such as `us` or `eu`, or null for the region
    only. Required for a new Bedrock account, because it determines data residency.
    """
    model_ids: dict[ModelId, BedrockId] = Field(default_factory=dict)
    """By model, a Bedrock model id or ARN that overrides the default one."""
    use_host_credentials: bool = False
    """Sign requests with each worker's AWS credential chain: environment, profile or role."""


class AwsSettings(_AwsKeys, Bedrock):
    pass


class _AccountFields(RequestModel):
    kind: Literal["anthropic", "bedrock"] = "anthropic"
    api_key: HeaderSecret | None = None
    """If no credential is given here or in `aws`, the stored one is kept, provided that `kind` and
    the endpoint are unchanged.
    """
    base_url: WebUrl | None = Field(None, examples=["https://api.anthropic.com"])
    models: list[ModelId] | None = Field(None, min_length=1, examples=[["claude-sonnet-5-5"]])
    """The models that it serves. By default, all."""
    limits: Limits = Limits()
    """Limits per minute and model group. Needed only if the endpoint sends no rate-limit headers,
    or to use less than they allow.
    """
    ramp: Ramp = Ramp()
    """The maximum amount by which a minute's usage may exceed the recent peak."""
    reserved: bool = False
    """Serve only the agents that list it in `accounts`."""
    diagnostics: bool | None = None
    """Request cache miss reasons from the provider. By default, enabled only on the Claude API."""
    organization: Label | None = None
    """Accounts with the same organization and endpoint share buckets. By default it is discovered
    from response headers.
    """

    @field_validator("limits", "ramp", mode="before")
    @classmethod
    def _replace_null(cls, limits: object) -> object:
        return {} if limits is None else limits


class AccountPut(_AccountFields):
    aws: AwsPut | None = None
    """For `bedrock` only, and required for a new account of that kind."""


class AccountSettings(_AccountFields):
    """An `AccountPut` merged with the stored account."""

    aws: AwsSettings | None = None

    @model_validator(mode="after")
    def _check_fields_for_kind(self) -> Self:
        if (self.kind == "bedrock") != (self.aws is not None):
            raise ValueError("`kind: bedrock` and `aws` go together")
        if self.aws:
            credentials = [self.api_key, self.aws.keys, self.aws.use_host_credentials]
            if sum(map(bool, credentials)) > 1:
                message = "give only one of `api_key`, access keys and `use_host_credentials`"
                raise ValueError(message)
        if self.aws and (self.diagnostics or self.ramp != Ramp()):
            raise ValueError("Bedrock has no `diagnostics` and no `ramp`")
        buckets = BEDROCK_BUCKETS if self.aws else USAGE_DIMENSIONS
        if self.limits.get_bucket_limits().keys() - buckets:
            raise ValueError(f"the `limits` of this kind of account are {', '.join(buckets)}")
        return self


class AccountView(ResponseModel):
    id: str
    kind: str
    base_url: str
    aws: Bedrock | None
    models: list[str] | None
    limits: dict[str, int]
    ramp: dict[str, int]
    reserved: bool
    diagnostics: bool
    organization: str | None
    credential_readable: bool = True
    """False if it was saved under another `WARMLOOP_SECRET_KEY`. Then every call fails."""
    refuses_refresh: bool
    """True once the endpoint has rejected a `max_tokens: 0` request. The 1h TTL is used instead."""
    set_aside: str | None
    """`spend_limit`, `unauthorized` or `account_error` while the account is suspended."""
    set_aside_until: datetime | None
    """The end of a spend cap. Any other suspension ends when a probe succeeds."""
    set_aside_message: str | None
    """The provider's error that suspended it."""
    probe_at: datetime | None
    """The time of the next probe."""
    version: str
    """Changes with each PUT. It is also the `ETag`, for `If-Match`."""
    created_at: datetime
