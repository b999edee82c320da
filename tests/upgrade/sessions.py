"""Finds a session's requests in the simulator's log, by a label in its first message."""

import json


def format_label(session_name):
    return f"[session {session_name}]"


def find_calls(model, session_name):
    """Return the session's calls, except cache refreshes, oldest first."""
    return [
        call
        for call in model.calls()
        if call.request["max_tokens"] > 0
        and format_label(session_name) in json.dumps(call.request["messages"][0])
    ]
