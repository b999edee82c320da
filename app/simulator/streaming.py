"""Send a reply at the configured rate, and inject scripted faults."""

import asyncio
import time
from dataclasses import dataclass

import orjson
from aiohttp import web

from app.simulator import limit_errors
from app.simulator.buckets import Quota
from app.simulator.ledger import Call
from app.simulator.platform import Platform
from app.simulator.response import Frame, MessageResponse, encode_event
from app.simulator.script import Fault
from app.simulator.script_queue import ScriptQueue
from app.simulator.wire import ApiError, build_json_response

GARBAGE = b"\xff\xfe\x00<html>{ not what was promised"


@dataclass(slots=True)
class ResponseStreamer:
    platform: Platform
    call: Call
    quota: Quota
    script_queue: ScriptQueue
    is_streaming: bool
    generated_tokens: int = 0  # output tokens so far
    is_complete: bool = False
    is_body_open: bool = False  # after `message_stop`
    _stream: web.StreamResponse | None = None

    async def send(self, message: MessageResponse, interval: float) -> web.StreamResponse:
        """Send `message`, with one delta every `interval` seconds."""
        headers = self.platform.build_headers(self.quota, None) | message.script.headers
        if self.is_streaming:
            self._stream = web.StreamResponse(headers={"cache-control": "no-cache", **headers})
            self._stream.content_type = self.platform.stream_content_type
            self.call.status = 200
            await self._stream.prepare(self.platform.http)

        frames = message.build_frames()
        fault = message.script.fault
        if fault:
            fault_index = _count_frames_through_delta(frames, message.script.fault_after)
            await self._send_frames(frames[:fault_index], interval)
            if (response := await self.inject_fault(fault)) is not None:
                return response
            frames = frames[fault_index:]
        await self._send_frames(frames, interval)

        self.is_complete = True
        self.call.status = 200
        if self._stream is None:
            return build_json_response(message.build_message(), headers=headers)
        final_events = self.platform.encode(message.encode_final_events())
        if "open_after_stop" in message.script.quirks:
            await self._stream.write(final_events)
            self.is_body_open = True
        else:
            await self._stream.write_eof(final_events)
        return self._stream

    async def inject_fault(self, fault: Fault) -> web.StreamResponse | None:
        """Inject `fault`. Return None after a hang, in which case the call continues."""
        self.call.fault = fault.kind
        if fault.kind == "hang":
            ping_task = asyncio.create_task(self._send_pings(fault.ping_seconds))
            try:
                await self.script_queue.hang(self.call.key, fault.seconds)
            finally:
                ping_task.cancel()
            return None
        if fault.kind == "drop":
            if self.platform.http.transport:
                self.platform.http.transport.close()
            return self._stream if self._stream is not None else web.Response()
        if self._stream is None:
            return self._build_fault_response(fault)

        if fault.kind == "error":
            await self._stream.write_eof(self.platform.encode_error(self._build_error(fault)))
        elif fault.kind == "garbage":
            await self._stream.write_eof(
                b"event: content_block_delta\ndata: %b\n\n" % _get_garbage_bytes(fault)
            )
        else:
            await self._stream.write_eof()
        return self._stream

    async def _send_pings(self, interval: float | None) -> None:
        while interval and self._stream is not None:
            await asyncio.sleep(interval)
            await self._stream.write(self.platform.encode(encode_event("ping")))

    async def _send_frames(self, frames: list[Frame], interval: float) -> None:
        pending: list[bytes] = []
        tokens = 0
        deadline = time.monotonic()
        for frame in frames:
            if frame.is_delta and interval:
                # Deadlines are absolute, so a busy simulator catches up instead of slowing down.
                if deadline > time.monotonic():
                    await self._flush(pending, tokens)
                    pending, tokens = [], 0
                    await asyncio.sleep(deadline - time.monotonic())
                deadline += interval
            pending.append(frame.data)
            tokens += frame.tokens
        await self._flush(pending, tokens)

    async def _flush(self, pending: list[bytes], tokens: int) -> None:
        self.generated_tokens += tokens
        self.quota.record_output(tokens)
        if self._stream is not None and pending:
            await self._stream.write(self.platform.encode(b"".join(pending)))

    def _build_fault_response(self, fault: Fault) -> web.Response:
        headers = self.platform.build_headers(self.quota, fault.bucket)
        content_type = (
            self.platform.stream_content_type if self.is_streaming else "application/json"
        )
        if fault.kind == "error":
            status, fields, error_headers = self.platform.build_error_response(
                self._build_error(fault)
            )
            body = orjson.dumps(fields)
            content_type = "application/json"
            if fault.body is not None:
                body = fault.body.encode()
                content_type = "text/html"
            headers |= error_headers
        else:
            status = 200
            body = _get_garbage_bytes(fault) if fault.kind == "garbage" else b""
        self.call.status = status
        headers = {"content-type": content_type} | {
            name.lower(): value for name, value in headers.items()
        }
        return web.Response(status=status, body=body, headers=headers)

    def _build_error(self, fault: Fault) -> ApiError:
        message = "The simulator was scripted to fail."
        if fault.bucket:
            message = str(self.quota.build_limit_error(fault.bucket, None))
        error = ApiError(
            fault.status,
            fault.message or message,
            error_type=fault.type,
            error_code=fault.error_code,
            paths=fault.paths,
            headers=limit_errors.build_retry_after_header(fault.retry_after) | fault.headers,
        )
        self.call.error = error.error
        return error


def _get_garbage_bytes(fault: Fault) -> bytes:
    return GARBAGE if fault.body is None else fault.body.encode()


def _count_frames_through_delta(frames: list[Frame], count: int) -> int:
    """Return the number of frames up to delta number `count`. The first is `message_start`."""
    end_indexes = [1, *(index + 1 for index, frame in enumerate(frames) if frame.is_delta)]
    return end_indexes[count] if count < len(end_indexes) else len(frames)
