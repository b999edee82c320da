"""The Amazon Bedrock platform: model ids in URLs, SigV4, binary event streams and AWS errors."""

import base64
import hashlib
import hmac
import re
import struct
from decimal import Decimal
from urllib.parse import quote
from zlib import crc32

import orjson
from aiohttp import web

from app.simulator.accounts import Account
from app.simulator.buckets import Quota
from app.simulator.catalog import find_bedrock_model
from app.simulator.platform import Platform
from app.simulator.request import Request, build_request
from app.simulator.settings import BucketName
from app.simulator.wire import ApiError, Json, build_invalid_request_error, parse_json

PRICE_FACTOR_BY_PROFILE = {"global": Decimal(1), "us-gov": Decimal("1.2")}
REGIONAL_FACTOR = Decimal("1.1")
MAX_BODY_BYTES = 20_000_000
BEDROCK_VERSION = "bedrock-2023-05-31"
API_VERSION = "2026-10-21"  # also accepted by models from 4.7 on
EXCEPTION_BY_STATUS = {
    400: "ValidationException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    408: "ModelTimeoutException",
    424: "ModelStreamErrorException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
REJECTED_FIELDS = {"model", "stream", "cache_control", "diagnostics", "inference_geo", "speed"}
_STRING_HEADER = 7
_SIGNATURE = re.compile(r"Credential=[^/]*/(\S+), SignedHeaders=(\S+), Signature=(\w+)")


class BedrockPlatform(Platform):
    stream_content_type = "application/vnd.amazon.eventstream"

    def __init__(self, http: web.Request, account: Account, request_id: str) -> None:
        super().__init__(http, account, request_id)
        self.model_id = http.match_info["model"].rpartition("/")[2]
        self.price_factor = PRICE_FACTOR_BY_PROFILE.get(
            self.model_id.split(".")[0], REGIONAL_FACTOR
        )

    def parse_request(self, raw: bytes) -> Request:
        self._authenticate(raw)
        if (model := find_bedrock_model(self.model_id)) is None:
            raise build_invalid_request_error("The provided model identifier is invalid.")
        if len(raw) > MAX_BODY_BYTES:
            raise build_invalid_request_error(
                "1 validation error detected: Value at 'body' failed to satisfy constraint: "
                f"Member must have length less than or equal to {MAX_BODY_BYTES}"
            )
        body = parse_json(raw)
        if not isinstance(body, dict) or (version := body.pop("anthropic_version", None)) is None:
            raise build_invalid_request_error("anthropic_version: Field required")
        if version != BEDROCK_VERSION and (version != API_VERSION or model.version < (4, 7)):
            raise build_invalid_request_error(f"Invalid API version: {version}")
        if rejected_fields := body.keys() & REJECTED_FIELDS:
            raise build_invalid_request_error(
                f"{min(rejected_fields)}: Extra inputs are not permitted"
            )
        betas = ",".join(map(str, body.pop("anthropic_beta", None) or []))
        is_streamed = self.http.match_info["action"] != "invoke"
        request = build_request(body | {"model": model.id, "stream": is_streamed}, betas)
        if any(str(tool.body.get("type")).startswith("web_") for tool in request.tools):
            raise build_invalid_request_error("tools: server tools are not supported")
        if any(item.url is not None for _, item in request.list_media()):
            raise build_invalid_request_error("URL sources are not supported")
        return request

    def get_quota(self, request: Request) -> Quota:
        return self.account.organization.get_quota(request.model, bedrock_id=self.model_id)

    def build_headers(self, quota: Quota | None, empty_bucket: BucketName | None) -> dict[str, str]:
        return {"x-amzn-requestid": self.request_id}

    def build_error_response(self, error: ApiError) -> tuple[int, Json, dict[str, str]]:
        status, code = _get_status_and_exception(error)
        return status, {"message": str(error)}, {"x-amzn-errortype": f"{code}:http://simulator/"}

    def build_overflow_error(self, prompt_tokens: int, window: int) -> ApiError:
        return build_invalid_request_error("Input is too long for requested model.")

    def encode(self, events: bytes) -> bytes:
        lines = (line.removeprefix(b"data: ") for line in events.split(b"\n") if b"{" in line)
        return b"".join(
            _encode_frame("event", "chunk", {"bytes": base64.b64encode(line).decode()})
            for line in lines
            if line != b'{"type":"ping"}'
        )

    def encode_error(self, error: ApiError) -> bytes:
        _, code = _get_status_and_exception(error)
        return _encode_frame("exception", code[0].lower() + code[1:], {"message": str(error)})

    def _authenticate(self, raw: bytes) -> None:
        settings = self.account.settings
        signature_match = _SIGNATURE.search(self.http.headers.get("authorization", ""))
        if settings.revoked and signature_match:
            message = "The security token included in the request is invalid."
            raise ApiError(403, message, error_type="UnrecognizedClientException")
        if settings.revoked:
            raise ApiError(403, "Authentication failed: Please make sure your API Key is valid.")
        if (secret := settings.aws_secret_key) and not (
            signature_match
            and signature_match[3]
            == _compute_signature(self.http, raw, secret, signature_match[1], signature_match[2])
        ):
            message = "The request signature we calculated does not match the one you provided."
            raise ApiError(403, message, error_type="InvalidSignatureException")


def _get_status_and_exception(error: ApiError) -> tuple[int, str]:
    status = 503 if error.status == 529 else error.status
    if (error_type := error.error["type"]).endswith("Exception"):
        return status, error_type
    return status, EXCEPTION_BY_STATUS.get(status, "InternalServerException")


def _encode_frame(kind: str, name: str, payload: Json) -> bytes:
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(field)])
        + field.encode()
        + struct.pack("!BH", _STRING_HEADER, len(value.encode()))
        + value.encode()
        for field, value in fields.items()
    )
    body = orjson.dumps(payload)
    lengths = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    return _append_checksum(_append_checksum(lengths) + headers + body)


def _append_checksum(data: bytes) -> bytes:
    return data + struct.pack("!I", crc32(data))


def _compute_signature(
    http: web.Request, raw: bytes, secret: str, scope: str, signed_headers: str
) -> str:
    """Compute the AWS Signature Version 4 of the request as received."""
    headers = "".join(
        f"{name}:{http.headers.get(name, '')}\n" for name in signed_headers.split(";")
    )
    canonical = f"POST\n{quote(http.raw_path)}\n\n{headers}\n{signed_headers}\n{_sha256(raw)}"
    date = http.headers.get("x-amz-date", "")
    key = f"AWS4{secret}".encode()
    for part in scope.split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = f"AWS4-HMAC-SHA256\n{date}\n{scope}\n{_sha256(canonical.encode())}"
    return hmac.digest(key, text.encode(), "sha256").hex()


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
