"""AWS request signing and event stream decoding. Only this module needs the `bedrock` extra."""

import base64
import json
from collections.abc import Iterator, Mapping
from typing import Any

import httpx2
from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]
from botocore.credentials import Credentials  # type: ignore[import-untyped]
from botocore.eventstream import EventStreamBuffer, ParserError  # type: ignore[import-untyped]

from app.providers.bedrock import classify_bedrock_error


def sign_request(request: httpx2.Request, keys: Mapping[str, str], region: str) -> None:
    credentials = Credentials(
        keys["access_key_id"], keys["secret_access_key"], keys.get("session_token")
    )
    aws_request = AWSRequest(request.method, str(request.url), data=request.content)
    SigV4Auth(credentials, "bedrock", region).add_auth(aws_request)
    request.headers.update(aws_request.headers.items())


class AwsEventStreamDecoder:
    """Decodes Messages API events from an AWS event stream."""

    def __init__(self) -> None:
        self._frames = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[dict[str, Any]]:
        self._frames.add_data(chunk)
        try:
            for frame in self._frames:
                if frame.headers[":message-type"] != "event":
                    raise _build_stream_error(frame.headers, frame.payload)
                if frame.headers[":event-type"] == "chunk":
                    yield json.loads(base64.b64decode(json.loads(frame.payload)["bytes"]))
        except ParserError as error:
            raise ValueError("the event stream has a corrupt frame") from error

    def flush(self) -> Iterator[dict[str, Any]]:
        return iter(())


def _build_stream_error(headers: Mapping[str, str], payload: bytes) -> Exception:
    code = headers.get(":exception-type") or headers.get(":error-code", "")
    body = json.loads(payload) if payload else {"message": headers.get(":error-message")}
    return classify_bedrock_error(200, body, {"x-amzn-errortype": code})
