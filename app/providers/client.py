"""Sends a request through the SDK, and reads the response."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import aiohttp
import anthropic
import httpx2

from app.core.cipher import Cipher
from app.providers.accounts.models import Account
from app.providers.bedrock import NOT_INSTALLED, Bedrock, classify_bedrock_error, translate_headers
from app.providers.errors import ProviderError, classify_error
from app.providers.reply import Reply
from app.providers.sse import SseDecoder
from app.providers.transport import Transport

type HeadersCallback = Callable[[Mapping[str, str]], None]

_MAX_REPLY_BYTES = 64 * 1024 * 1024
_SHORT_KEY_LENGTH = 8
_PING_ONLY_TIMEOUT_FACTOR = 12
_BEDROCK_API_VERSION = "bedrock-2023-05-31"  # Models before 4.7 reject the SDK's default.
_PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class Decoder(Protocol):
    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]: ...

    def flush(self) -> Iterator[dict[str, Any]]: ...


class ProviderClient:
    def __init__(self, cipher: Cipher, read_timeout_seconds: float) -> None:
        self._cipher = cipher
        self._read_timeout_seconds = read_timeout_seconds
        self._http = httpx2.AsyncClient(transport=Transport(read_timeout_seconds))
        self._options = {
            "http_client": self._http,
            # The worker retries, so that each attempt is queued, reported and recorded.
            "max_retries": 0,
            "open_telemetry": False,
        }
        self._endpoints: dict[str, tuple[str, _Endpoint]] = {}

    async def close(self) -> None:
        await self._http.aclose()

    async def send_request(
        self, account: Account, body: bytes, reply: Reply, on_headers: HeadersCallback
    ) -> None:
        """Send `body` and populate `reply`. On `ProviderError`, `reply` keeps the partial data."""
        endpoint = self._get_endpoint(account)
        try:
            await _send_request(endpoint, body, reply, on_headers, self._read_timeout_seconds)
        except ProviderError as error:
            # Gateways may echo the key, and the message may reach a tenant.
            for secret in endpoint.secrets:
                error.message = _redact_secret(error.message, secret)
            error.message = error.message[:1000]
            raise

    def _get_endpoint(self, account: Account) -> _Endpoint:
        encrypted_key, endpoint = self._endpoints.get(account.id, (None, None))
        if endpoint is None or encrypted_key != account.encrypted_key:
            if (credential := self._cipher.decrypt(account.encrypted_key)) is None:
                message = "The account's key was saved under another WARMLOOP_SECRET_KEY."
                raise ProviderError("not_served", message)
            options = self._options | {"base_url": account.base_url}
            if bedrock := account.bedrock:
                endpoint = _BedrockEndpoint(bedrock, json.loads(credential), options)
            else:
                endpoint = _MessagesEndpoint(credential, options)
            self._endpoints[account.id] = (account.encrypted_key, endpoint)
        return endpoint


class _MessagesEndpoint:
    """The Claude API, or a compatible endpoint."""

    def __init__(self, api_key: str, options: dict[str, Any]) -> None:
        self.secrets = [api_key]
        self._client = anthropic.AsyncAnthropic(api_key=api_key, **options)

    async def post(self, body: bytes) -> httpx2.Response:
        # Raw bytes, because the SDK's typed requests and responses use three times the CPU.
        return await self._client.post(
            "/v1/messages", content=body, cast_to=httpx2.Response, stream=True
        )

    def get_headers(self, response: httpx2.Response) -> Mapping[str, str]:
        return response.headers

    def classify_error(self, error: anthropic.APIStatusError) -> ProviderError:
        return classify_error(error.status_code, error.body, error.response.headers)

    def create_decoder(self) -> Decoder:
        return SseDecoder()


class _BedrockEndpoint:
    def __init__(self, bedrock: Bedrock, secrets: dict[str, str], options: dict[str, Any]) -> None:
        try:
            from app.providers import aws
        except ImportError:
            raise ProviderError("not_served", NOT_INSTALLED) from None
        self.secrets = list(secrets.values())
        self._bedrock = bedrock
        self._aws = aws
        options = options | {"aws_region": bedrock.region}
        if bedrock.use_host_credentials:
            self._client: anthropic.AsyncAnthropicBedrock = _HostCredentialsClient(**options)
        elif "api_key" in secrets:
            self._client = anthropic.AsyncAnthropicBedrock(api_key=secrets["api_key"], **options)
        else:
            self._client = _StaticCredentialsClient(
                lambda request: aws.sign_request(request, secrets, bedrock.region), options
            )

    async def post(self, body: bytes) -> httpx2.Response:
        fields = json.loads(body)  # The SDK moves some of them into the URL.
        fields["model"] = self._bedrock.get_model_id(fields["model"])
        fields["anthropic_version"] = _BEDROCK_API_VERSION
        return await self._client.post(
            "/v1/messages", body=fields, cast_to=httpx2.Response, stream=True
        )

    def get_headers(self, response: httpx2.Response) -> Mapping[str, str]:
        return translate_headers(response.headers)

    def classify_error(self, error: anthropic.APIStatusError) -> ProviderError:
        provider_error = classify_bedrock_error(
            error.status_code, error.body, error.response.headers
        )
        if provider_error.kind == "unauthorized" and self._bedrock.use_host_credentials:
            # Host credentials refresh automatically, and other hosts have their own.
            provider_error.kind = "unavailable"
        return provider_error

    def create_decoder(self) -> Decoder:
        return self._aws.AwsEventStreamDecoder()


type _Endpoint = _MessagesEndpoint | _BedrockEndpoint


class _StaticCredentialsClient(anthropic.AsyncAnthropicBedrock):
    """Signs requests itself, because the SDK reads the host's AWS profile and bearer token even
    when it is given keys.
    """

    def __init__(self, sign: Callable[[httpx2.Request], None], options: dict[str, Any]) -> None:
        super().__init__(api_key="unused", **options)
        self._sign = sign

    async def _prepare_request(self, request: httpx2.Request) -> None:
        self._sign(request)


class _HostCredentialsClient(anthropic.AsyncAnthropicBedrock):
    async def _prepare_request(self, request: httpx2.Request) -> None:
        try:
            await super()._prepare_request(request)
        except Exception as error:  # noqa: BLE001 - each credential provider has its own error types
            message = f"The worker found no AWS credentials ({type(error).__name__})."
            raise ProviderError("unavailable", message) from None


async def _send_request(
    endpoint: _Endpoint,
    body: bytes,
    reply: Reply,
    on_headers: HeadersCallback,
    read_timeout_seconds: float,
) -> None:
    try:
        response = await endpoint.post(body)
        try:
            on_headers(endpoint.get_headers(response))
            await _read_response(endpoint.create_decoder(), response, reply, read_timeout_seconds)
        finally:
            await response.aclose()
    except anthropic.APIStatusError as error:
        on_headers(endpoint.get_headers(error.response))
        raise endpoint.classify_error(error) from None
    except (anthropic.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
        if _is_connect_error(error):
            raise ProviderError("unavailable", "It could not be reached.") from None
        if not reply.is_complete:
            raise _build_stream_error("The connection was lost or timed out.") from None


async def _read_response(
    decoder: Decoder, response: httpx2.Response, reply: Reply, read_timeout_seconds: float
) -> None:
    """Read `response` into `reply`.

    The first byte distinguishes a JSON message from a stream, because gateways send incorrect
    content types for both.
    """
    message: bytearray | None = None
    received_bytes = 0
    event_count = 0
    progressed_at = time.monotonic()
    try:
        async for chunk in response.aiter_bytes():
            if reply.event_count > event_count or message is not None:
                event_count = reply.event_count
                progressed_at = time.monotonic()
            else:  # Keep-alives reset the socket's timeout.
                _check_progress(reply, time.monotonic() - progressed_at, read_timeout_seconds)
            if not received_bytes:
                chunk = chunk.lstrip(b" \r\n")
                if not chunk:
                    continue
                if chunk.startswith(b"{"):
                    message = bytearray()
            received_bytes += len(chunk)
            if received_bytes > _MAX_REPLY_BYTES:
                raise ValueError(f"the reply exceeds {_MAX_REPLY_BYTES} bytes")
            if message is not None:
                message += chunk
            elif _apply_events(decoder.feed(chunk), reply):
                response.extensions["stop_reading"]()
        if message is not None:
            reply.apply_message(json.loads(message))
        elif not _apply_events(decoder.flush(), reply):
            raise _build_stream_error("Its reply ended early.")
    except _PARSE_ERRORS:
        raise _build_stream_error("Its reply was malformed.") from None


def _check_progress(reply: Reply, idle_seconds: float, read_timeout_seconds: float) -> None:
    factor = _PING_ONLY_TIMEOUT_FACTOR if reply.may_send_only_pings else 1
    if idle_seconds > read_timeout_seconds * factor:
        raise _build_stream_error(f"It sent only keep-alives for {idle_seconds:.0f} seconds.")


def _apply_events(events: Iterator[dict[str, Any]], reply: Reply) -> bool:
    """Apply `events` to `reply` up to `message_stop`, and return whether it is complete."""
    while not reply.is_complete and (event := next(events, None)):
        reply.apply_event(event)
    return reply.is_complete


def _redact_secret(message: str, secret: str) -> str:
    """Redact `secret`. A short dummy key such as `x` is only matched as a separate word."""
    boundary = r"\b" if secret.isalnum() and len(secret) < _SHORT_KEY_LENGTH else ""
    return re.sub(boundary + re.escape(secret) + boundary, "[key]", message)


def _build_stream_error(message: str) -> ProviderError:
    return ProviderError("unavailable", message, may_be_billed=True)


def _is_connect_error(error: BaseException | None) -> bool:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return True
    return error is not None and _is_connect_error(error.__cause__)
