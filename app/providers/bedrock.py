"""Claude on Amazon Bedrock: endpoints, model ids and error classification."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from app.billing.schemas import Premium
from app.core.schemas import ModelId, RequestModel
from app.providers.errors import ProviderError, ProviderErrorKind, classify_error
from app.providers.rate_limits import Bucket

BEDROCK_BUCKETS: tuple[Bucket, ...] = ("requests", "tokens")
NOT_INSTALLED = "Bedrock needs `pip install 'warmloop[bedrock]'` on every API and worker host."

BedrockId = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._:/-]*$", max_length=2048)]

# AWS does not report when a daily quota resets.
_DAILY_QUOTA_PAUSE_SECONDS = 900

# Later models have the same name as on the Claude API.
_VERSIONED_MODEL_IDS = {
    "claude-opus-4-6": "claude-opus-4-6-v1",
    "claude-opus-4-5": "claude-opus-4-5-20251101-v1:0",
    "claude-opus-4-5-20251101": "claude-opus-4-5-20251101-v1:0",
    "claude-haiku-4-5": "claude-haiku-4-5-20251001-v1:0",
    "claude-haiku-4-5-20251001": "claude-haiku-4-5-20251001-v1:0",
}
# Errors in a stream have no HTTP status, and the status of these codes would be misleading.
_KIND_BY_CODE: dict[str, ProviderErrorKind] = {
    "throttlingexception": "rate_limit",
    "servicequotaexceededexception": "rate_limit",
    "serviceunavailableexception": "overloaded",
    "modelnotreadyexception": "overloaded",
    "unrecognizedclientexception": "unauthorized",
    "invalidsignatureexception": "unauthorized",
    "expiredtokenexception": "unauthorized",
}
# (kind, message pattern, refined kind), for errors that share a code but need different handling.
_KIND_REFINEMENTS: list[tuple[ProviderErrorKind, str, ProviderErrorKind]] = [
    ("invalid", "is too long|length less than or equal to \\d{8}", "too_long"),
    ("invalid", "model identifier|on-demand throughput|operation not allowed", "not_served"),
    ("not_served", "api key|bearer token", "unauthorized"),
    ("unauthorized", "signature expired|signature not yet current", "unavailable"),  # Clock skew.
]


class Bedrock(RequestModel):
    """The non-secret settings of a Bedrock account."""

    region: str = Field(pattern=r"^[a-z]{2,4}(-[a-z]+){1,2}-\d{1,2}$", examples=["us-east-1"])
    inference_profile: str | None = Field(pattern=r"^[a-z-]{2,12}$", examples=["global"])
    """Where calls may be served: `global`, a geography such as `us` or `eu`, or null for the region
    only. It has no default, because it determines data residency.
    """
    model_ids: dict[ModelId, BedrockId] = Field(default_factory=dict)
    """By model, a Bedrock model id or ARN that overrides the default one."""
    use_host_credentials: bool = False
    """Sign requests with each worker's AWS credential chain: environment, profile or role."""

    @property
    def url(self) -> str:
        return f"https://bedrock-runtime.{self.region}.amazonaws.com"

    def get_model_id(self, model: str) -> str:
        parts = (self.inference_profile, "anthropic", _VERSIONED_MODEL_IDS.get(model, model))
        return self.model_ids.get(model) or ".".join(filter(None, parts))

    def get_premium(self, model: str) -> Premium | None:
        """Derive the premium from the model id, or from the profile if the id is an opaque ARN."""
        id = self.get_model_id(model)
        if self.region.startswith("us-gov-") or "us-gov." in id:
            return "us_gov"
        is_global = "global." in id if "anthropic." in id else self.inference_profile == "global"
        return None if is_global else "regional"


def translate_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Map Bedrock's headers to the Claude API's. Bedrock sends no rate-limit headers."""
    return {"request-id": headers.get("x-amzn-requestid", "")}


def classify_bedrock_error(status: int, body: Any, headers: Mapping[str, str]) -> ProviderError:
    code = headers.get("x-amzn-errortype", "").partition(":")[0].lower()
    if isinstance(body, dict) and "Message" in body:
        body = {"message": body["Message"]}
    status = 400 if code == "validationexception" else status
    error = classify_error(status, body, {"retry-after": headers.get("retry-after", "")})
    message = error.message
    error.kind = _KIND_BY_CODE.get(code, error.kind)
    for kind, pattern, refined_kind in _KIND_REFINEMENTS:
        if error.kind == kind and re.search(pattern, message, re.IGNORECASE):
            error.kind = refined_kind
            break  # The message may quote the request, which must never suspend the account.
    if error.kind == "rate_limit" and re.search(r"per day|daily", message, re.IGNORECASE):
        error.retry_after = _DAILY_QUOTA_PAUSE_SECONDS
    elif error.kind == "rate_limit":
        lowercase_message = message.lower()
        error.bucket = next(
            (name for name in BEDROCK_BUCKETS if f"many {name}" in lowercase_message), None
        )
    # The message may reach a tenant. It can contain the operator's AWS account and role, and after
    # the first line the signed request.
    error.message = re.sub(r"arn:aws\S*", "[ARN]", message.partition("\n")[0])
    return error
