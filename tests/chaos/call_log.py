"""The simulator's call log, collected incrementally because it retains only recent calls."""

import json
import re

_INPUT_PATTERN = re.compile(r"\[chat-\d+ [^]]+]")


class CallLog:
    def __init__(self):
        self.calls = {}
        self.inputs = {}  # By request id: the input of the call's run, or None for a cache refresh.

    def collect(self, tenant_envs):
        """A call that is collected again replaces its earlier state."""
        for tenant_env in tenant_envs:
            for call in tenant_env.model.calls():
                if call.request and call.request_id not in self.inputs:
                    self.inputs[call.request_id] = _find_input(call.request)
                call.request = None
                self.calls[call.request_id] = call


def _find_input(request):
    if not request["max_tokens"]:
        return None
    return _INPUT_PATTERN.findall(json.dumps(request["messages"]))[-1]
