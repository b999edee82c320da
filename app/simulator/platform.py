"""Platform-specific request and response handling. The base class implements the Claude API."""

from decimal import Decimal

from aiohttp import web

from app.simulator.accounts import Account
from app.simulator.buckets import Quota
from app.simulator.request import Request, parse_request
from app.simulator.response import encode_event
from app.simulator.settings import BucketName
from app.simulator.state import check_not_revoked
from app.simulator.wire import ApiError, Json, build_invalid_request_error


class Platform:
    stream_content_type = "text/event-stream"
    price_factor = Decimal(1)

    def __init__(self, http: web.Request, account: Account, request_id: str) -> None:
        self.http = http
        self.account = account
        self.request_id = request_id

    def parse_request(self, raw: bytes) -> Request:
        check_not_revoked(self.account)
        return parse_request(raw, self.http.headers.get("anthropic-beta", ""))

    def get_quota(self, request: Request) -> Quota:
        return self.account.organization.get_quota(
            request.model, fast=request.params.speed == "fast"
        )

    def build_headers(self, quota: Quota | None, empty_bucket: BucketName | None) -> dict[str, str]:
        account = self.account
        headers = {"request-id": self.request_id}
        if account.settings.rate_limit_headers and not account.settings.revoked:
            headers["anthropic-organization-id"] = account.organization.id
            headers["anthropic-workspace-id"] = account.workspace_id
            if quota:
                headers |= quota.build_headers(empty_bucket)
        return headers

    def build_error_response(self, error: ApiError) -> tuple[int, Json, dict[str, str]]:
        """Return the status, body and additional headers of the response for `error`."""
        return error.status, error.build_body(self.request_id), error.headers

    def build_overflow_error(self, prompt_tokens: int, window: int) -> ApiError:
        return build_invalid_request_error(
            f"prompt is too long: {prompt_tokens} tokens > {window} maximum"
        )

    def encode(self, events: bytes) -> bytes:
        """Convert server-sent `events` to the platform's stream format."""
        return events

    def encode_error(self, error: ApiError) -> bytes:
        return encode_event("error", **error.build_body(self.request_id))
