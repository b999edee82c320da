"""Tracks the client's copy of the conversation, and emits the events that update it."""

from collections.abc import Iterator

from ag_ui import core as ui

from app.core.sanitize import dumps

type Events = Iterator[ui.BaseEvent]


class Thread:
    """Skips content that the client already has, so a run can be replayed from its first event."""

    def __init__(self, messages: list[ui.Message]) -> None:
        self._messages = {message.id: message for message in messages}
        replies = [message for message in messages if isinstance(message, ui.AssistantMessage)]
        self._calls = {call.id: call for reply in replies for call in reply.tool_calls or ()}
        self.result_call_ids = {
            message.tool_call_id for message in messages if isinstance(message, ui.ToolMessage)
        }
        self._open_message_id: str | None = None
        self._call_ids_without_input: set[str] = set()

    def append_text(self, message_id: str, text: str) -> Events:
        if self._open_message_id != message_id:
            if self._is_complete(message_id):
                return
            yield from self.retract_message(message_id)  # An earlier stream's partial text.
            self._open_message_id = message_id
            yield ui.TextMessageStartEvent(message_id=message_id, role="assistant")
        reply = self._get_or_create_reply(message_id)
        reply.content = (reply.content or "") + text
        yield ui.TextMessageContentEvent(message_id=message_id, delta=text)

    def end_text(self) -> Events:
        if self._open_message_id:
            yield ui.TextMessageEndEvent(message_id=self._open_message_id)
            self._open_message_id = None

    def retract_message(self, message_id: str) -> Events:
        yield from self.end_text()
        if message_id in self._messages and not self._is_complete(message_id):
            del self._messages[message_id]
            yield self._build_snapshot()

    def start_tool_call(self, message_id: str, call_id: str, name: str, input: object) -> Events:
        """`input` is None while it is hidden: an end user gets it only to approve or run a call."""
        if call_id not in self._calls:
            function = ui.FunctionCall(name=name, arguments="{}")
            self._calls[call_id] = ui.ToolCall(id=call_id, function=function)
            reply = self._get_or_create_reply(message_id)
            reply.tool_calls = [*(reply.tool_calls or ()), self._calls[call_id]]
            self._call_ids_without_input.add(call_id)
            yield ui.ToolCallStartEvent(
                tool_call_id=call_id, tool_call_name=name, parent_message_id=message_id
            )
        if input is not None and call_id in self._call_ids_without_input:
            yield from self.set_tool_input(call_id, input)

    def set_tool_input(self, call_id: str, input: object) -> Events:
        function = self._calls[call_id].function
        arguments = dumps(input)
        has_changed = function.arguments != arguments
        function.arguments = arguments
        if call_id in self._call_ids_without_input:
            yield from self._end_call(call_id)
        elif has_changed:  # The approver edited the input.
            yield self._build_snapshot()

    def add_tool_result(self, message_id: str, call_id: str, output: str) -> Events:
        yield from self._end_call(call_id)
        if call_id not in self.result_call_ids:
            self.result_call_ids.add(call_id)
            result = ui.ToolMessage(id=message_id, tool_call_id=call_id, content=output)
            self._messages[message_id] = result
            yield ui.ToolCallResultEvent(
                message_id=message_id, tool_call_id=call_id, content=output
            )

    def end_all(self) -> Events:
        yield from self.end_text()
        for call_id in sorted(self._call_ids_without_input):
            yield from self._end_call(call_id)

    def _end_call(self, call_id: str) -> Events:
        if call_id in self._call_ids_without_input:
            self._call_ids_without_input.remove(call_id)
            yield ui.ToolCallArgsEvent(
                tool_call_id=call_id, delta=self._calls[call_id].function.arguments
            )
            yield ui.ToolCallEndEvent(tool_call_id=call_id)

    def _is_complete(self, message_id: str) -> bool:
        """A message with tool calls is complete, as they are emitted after all of its text."""
        return bool(getattr(self._messages.get(message_id), "tool_calls", None))

    def _get_or_create_reply(self, message_id: str) -> ui.AssistantMessage:
        if not isinstance(reply := self._messages.get(message_id), ui.AssistantMessage):
            reply = ui.AssistantMessage(id=message_id)
            self._messages[message_id] = reply
        return reply

    def _build_snapshot(self) -> ui.BaseEvent:
        return ui.MessagesSnapshotEvent(messages=list(self._messages.values()))
