"""Recorded Claude API responses, and a loopback server that replays them."""

import gzip
import json
import re
from dataclasses import dataclass

from aiohttp import web

from tests.harness import ToolServer, generate_unique_id

CLOSING_TEXT = "Done."
_CLOSING_MESSAGE = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "text", "text": CLOSING_TEXT}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 1, "output_tokens": 1},
}
_CHUNK_BYTES = 509  # So that chunks end inside lines and inside UTF-8 sequences.
_DELTA_CHARACTERS = 40


@dataclass(frozen=True)
class Replay:
    """One recorded response as JSON or SSE, and the message that its body encodes."""

    name: str
    content_type: str
    body: str
    message: dict


def load_replays(directory):
    """Return each successful reply as it was recorded and, if that was JSON, also as a stream."""
    replays = []
    for file in sorted(directory.glob("*.jsonl.gz")):
        for line in gzip.decompress(file.read_bytes()).splitlines():
            recording = json.loads(line)
            if recording["status"] != 200:
                continue
            source, body = recording["source"], recording["body"]
            if body.lstrip().startswith("{"):
                message = json.loads(body)
                stream = format_stream(message)
                replays.append(Replay(f"{source} (JSON)", "application/json", body, message))
                replays.append(Replay(f"{source} (as SSE)", "text/event-stream", stream, message))
            else:
                message = parse_stream(body)
                replays.append(Replay(f"{source} (SSE)", "text/event-stream", body, message))
    return replays


def parse_stream(body):
    """Return the message in an event stream. This shares no code with the service's parser."""
    partial_inputs = {}
    for data in re.findall(r"^data:(.*)", body, re.MULTILINE):
        match json.loads(data):
            case {"type": "message_start", "message": message}:
                content = message["content"]
            case {"type": "content_block_start", "content_block": block}:
                content.append(block)
            case {"index": index, "delta": {"partial_json": fragment}}:
                partial_inputs[index] = partial_inputs.get(index, "") + fragment
            case {"index": index, "delta": {"citation": citation}}:
                content[index]["citations"] = [*(content[index].get("citations") or []), citation]
            case {"index": index, "delta": delta}:
                field = delta["type"].removesuffix("_delta")
                content[index][field] = content[index].get(field, "") + delta[field]
            case {"type": "message_delta", "delta": delta, "usage": usage}:
                message |= delta
                message["usage"] |= {name: n for name, n in usage.items() if n is not None}
    for index, text in partial_inputs.items():
        content[index]["input"] = json.loads(text or "{}")
    return message


def format_stream(message):
    """Return the events in which the provider would stream a message."""
    usage = message["usage"]
    start_fields = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": message | start_fields}, {"type": "ping"}]
    for index, block in enumerate(message["content"]):
        start, deltas = _split_block(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": d} for d in deltas]
        events.append({"type": "content_block_stop", "index": index})
    final_delta = {
        name: message.get(name) for name in ("stop_reason", "stop_sequence", "container")
    }
    events += [
        {"type": "message_delta", "delta": final_delta, "usage": usage},
        {"type": "message_stop"},
    ]
    lines = (f"event: {e['type']}\ndata: {json.dumps(e, ensure_ascii=False)}\n\n" for e in events)
    return "".join(lines)


def _split_block(block):
    """Return a block as it starts in a stream, and its deltas."""

    def split_text(delta_type, field, text):
        starts = range(0, len(text), _DELTA_CHARACTERS)
        return [
            {"type": delta_type, field: text[offset : offset + _DELTA_CHARACTERS]}
            for offset in starts
        ]

    match block:
        case {"type": "text", "text": text}:
            citations = block.get("citations") or []
            start = block | {"text": ""} | ({"citations": []} if citations else {})
            deltas = [{"type": "citations_delta", "citation": citation} for citation in citations]
            return start, deltas + split_text("text_delta", "text", text)
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = split_text("thinking_delta", "thinking", text)
            deltas.append({"type": "signature_delta", "signature": signature})
            return block | {"thinking": "", "signature": ""}, deltas
        case {"input": arguments}:
            text = json.dumps(arguments, ensure_ascii=False)
            return block | {"input": {}}, split_text("input_json_delta", "partial_json", text)
    return block, []


class ReplayServer(ToolServer):
    """Serves the replay named in a session's first request, and `CLOSING_TEXT` afterwards."""

    def __init__(self, replays):
        super().__init__()
        self._replays = replays
        self.requests = [[] for _ in replays]

    @staticmethod
    def format_input(index):
        return f"Replay number {index}."

    async def _route_request(self, request):
        body = await request.json()
        index = int(re.search(r"Replay number (\d+)\.", json.dumps(body["messages"][0]))[1])
        self.requests[index].append(body)
        headers = {"request-id": generate_unique_id("req")}
        if len(self.requests[index]) > 1:
            closing = _CLOSING_MESSAGE | {"id": generate_unique_id("msg"), "model": body["model"]}
            return web.json_response(closing, headers=headers)

        replay = self._replays[index]
        response = web.StreamResponse(headers=headers | {"content-type": replay.content_type})
        await response.prepare(request)
        data = replay.body.encode()
        for start in range(0, len(data), _CHUNK_BYTES):
            await response.write(data[start : start + _CHUNK_BYTES])
        await response.write_eof()
        return response
