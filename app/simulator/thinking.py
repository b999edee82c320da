"""Sign thinking blocks, and verify those that clients send back.

Signatures are self-contained, so conversations remain valid after a restart.
"""

import base64
from dataclasses import dataclass, field
from hashlib import blake2b, sha256
from typing import NamedTuple

from app.simulator.blocks import THINKING_TYPES, Block
from app.simulator.catalog import MODELS, Model
from app.simulator.request import Request
from app.simulator.wire import Json, build_invalid_request_error


class ThinkingSignature(NamedTuple):
    model: str
    organization: str
    prefix: str  # a digest of the tools, the system prompt and the earlier turns
    previous: str  # the checksum of the thinking block before this one
    tokens: str  # billed as input in later requests, even if the text was omitted

    def compute_checksum(self, text: str) -> str:
        return blake2b(" ".join((*self, text)).encode(), digest_size=12).hexdigest()


@dataclass(slots=True)
class ThinkingHistory:
    """The thinking blocks that the model reads in a conversation, and the state to sign more."""

    model: Model
    organization: str
    prefix: str = ""
    previous: str = ""
    kept_tokens: dict[str, int] = field(default_factory=dict)  # by path
    transformations: list[Json] = field(default_factory=list)

    def sign(self, text: str, tokens: int) -> str:
        signature = ThinkingSignature(
            self.model.id, self.organization, self.prefix, self.previous, str(tokens)
        )
        self.previous = signature.compute_checksum(text)
        return base64.b64encode(" ".join((*signature, self.previous)).encode()).decode()


def verify_thinking(request: Request, organization: str) -> ThinkingHistory:
    thinking_history = ThinkingHistory(request.model, organization)
    history = sha256()
    for block in (*request.tools, *request.system):
        if not block.body.get("defer_loading"):
            history.update(block.info.sorted_digest)

    seen_checksums = {""}
    for index, turn in enumerate(request.turns):
        thinking_history.prefix = history.hexdigest()[:24]
        for block in turn.blocks:
            if block.type not in THINKING_TYPES:
                history.update(block.info.sorted_digest)
                continue
            signature, checksum = _decode_signature(block)
            # The oldest thinking blocks may be omitted, but not a block between others.
            is_contiguous = signature.previous in seen_checksums or not thinking_history.previous
            seen_checksums.add(checksum)
            if reason := _get_drop_reason(
                request, thinking_history, block, signature, is_contiguous
            ):
                dropped = {"type": "thinking_dropped", "path": block.path, "reason": reason}
                thinking_history.transformations.append(dropped)
            elif request.model.keeps_old_thinking or index >= request.reply_start_index:
                thinking_history.kept_tokens[block.path] = int(signature.tokens)
                thinking_history.previous = checksum
    # A reply to a final assistant message continues that turn, and shares its prefix.
    if request.turns[-1].role != "assistant":
        thinking_history.prefix = history.hexdigest()[:24]
    return thinking_history


def _decode_signature(block: Block) -> tuple[ThinkingSignature, str]:
    name = "signature" if block.type == "thinking" else "data"
    try:
        *fields, checksum = base64.b64decode(block.body[name]).decode().split(" ")
    except ValueError:
        fields, checksum = [], ""
    if len(fields) == len(ThinkingSignature._fields):
        signature = ThinkingSignature(*fields)
        if checksum == signature.compute_checksum(block.body.get("thinking", "")):
            return signature, checksum
    raise build_invalid_request_error(f"{block.path}: Invalid `{name}` in `{block.type}` block")


def _get_drop_reason(
    request: Request,
    thinking_history: ThinkingHistory,
    block: Block,
    signature: ThinkingSignature,
    is_contiguous: bool,
) -> str | None:
    author = MODELS[signature.model]
    if author.binds_thinking_to_account and signature.organization != thinking_history.organization:
        return "organization_binding_mismatch"
    if not request.model.can_read_thinking_from(author):
        return "model_binding_mismatch"
    if not request.model.binds_thinking_to_prefix or (
        signature.prefix == thinking_history.prefix and is_contiguous
    ):
        return None
    binding = request.params.thinking.block_binding if request.params.thinking else None
    if binding and binding.prefix_mismatch_behavior == "drop_block":
        return "prefix_binding_mismatch"
    raise build_invalid_request_error(
        f"{block.path}: Invalid `signature` in `{block.type}` block. The block is bound to a "
        "different conversation. Remove the block, or set "
        '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
    )
