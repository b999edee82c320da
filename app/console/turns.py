"""Loads a run's input, to show the run as a conversation turn."""

from app.console.client import InProcessApiClient, Json


async def load_run_input(api: InProcessApiClient, run: Json) -> Json:
    """Return `run` with its `input` text, or its `title` if it has no input message."""
    # Only the user's context message can precede the input.
    first_messages = await api.get(f"/v1/runs/{run['id']}/messages", limit=2)
    blocks = [
        block
        for message in first_messages["data"]
        if message["kind"] == "input"
        for block in message["content"]
    ]
    input_text = "\n\n".join(block.get("text") or f"[{block['type']}]" for block in blocks)
    return run | {"input": input_text or run["title"] or ""}
