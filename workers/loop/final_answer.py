"""Validates the model's final answer and completes the run."""

import json
import re
from typing import Any

from app.core.errors import RunFailed
from app.core.sanitize import build_text_block, clean_json
from app.runs import termination
from app.sessions.plain_text import TOOL_CALL_PREFIX
from app.tools.json_schema.validation import validate_value
from workers.loop.run_context import RunContext
from workers.loop.step import StepResult

_MAX_CORRECTIONS = 2
_CODE_FENCE = re.compile(r"^\s*```(?:json)?\s*\n|```\s*$")


async def finalize_output(context: RunContext, step_result: StepResult) -> None:
    """Complete the run, or request a correction if the output does not match `output_schema`."""
    run = context.run
    output = _collect_output(context, step_result)
    if schema := context.agent.spec.output_schema:
        parsed, errors = await _parse_output(run.tenant_id, schema, output)
        if errors and output != step_result.text:
            parsed_text, text_errors = await _parse_output(run.tenant_id, schema, step_result.text)
            if not text_errors:  # The text before `pause_turn` was not part of the output.
                output, parsed, errors = step_result.text, parsed_text, ""
        if errors and run.progress.corrections == _MAX_CORRECTIONS:
            raise RunFailed(
                "invalid_output", f"The output does not match `output_schema`: {errors}"
            )
        if errors:
            run.progress.corrections += 1
            note = f"Your answer does not fit the required schema: {errors}. Answer again."
            context.journal.append("note", [build_text_block(note)])
            return
        output = _CODE_FENCE.sub("", output)
        run.output_json = parsed
    await termination.complete_run(context.journal, output, step_result.reply.stop_reason)


def _collect_output(context: RunContext, step_result: StepResult) -> str:
    """Return the run's final text, joining the replies that `pause_turn` split."""
    messages = context.journal.messages
    end = len(messages) - 1 if step_result.reply.blocks else len(messages)
    output = step_result.text
    for index in reversed(range(end)):
        message = messages[index]
        if message.seq <= context.run.progress.first_message:
            break
        if message.kind == "reply":
            texts = (block["text"] for block in message.blocks if block["type"] == "text")
            text = "".join(part for part in texts if not part.startswith(TOOL_CALL_PREFIX))
            output = context.secrets.filter_secrets(text) + output
        elif output.strip():
            break
    return output


async def _parse_output(tenant_id: str, schema: dict[str, Any], output: str) -> tuple[Any, str]:
    """Return the parsed value and its validation errors."""
    try:
        parsed = clean_json(json.loads(_CODE_FENCE.sub("", output)))
    except ValueError, RecursionError:
        return None, "it is not JSON"
    return await validate_value(tenant_id, schema, parsed)
