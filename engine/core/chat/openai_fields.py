"""Converts messages to and from OpenAI's chat format, used by the Python API, replay files and experiment inputs."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from engine.core.chat.messages import Message, Thinking, ToolCall, ToolResult
from engine.core.errors import InputError
from engine.core.parsing.typed_values import quote


def with_openai_fields(message: Message, fields: Mapping[str, Any]) -> Message:
    """Returns `message` plus the reasoning, tool calls or tool call id from `fields`, an OpenAI-style message."""
    if message.role == "tool":
        if message.pictures:
            raise InputError("A tool result cannot contain a picture. Send it in a user message after the result.")
        return Message("tool", (ToolResult(str(fields.get("tool_call_id") or ""), message.text),))
    thought, calls = fields.get("reasoning_content"), fields.get("tool_calls") or []
    if message.role != "assistant" and calls:
        raise InputError(f"A {message.role} message cannot have tool_calls. Only the assistant calls tools.")
    thoughts = [Thinking(thought)] if thought and isinstance(thought, str) and message.role == "assistant" else []
    calls = calls if isinstance(calls, list) else [calls]
    return Message(message.role, (*thoughts, *message.parts, *map(_read_call, calls)))


def to_openai_messages(message: Message, content: object) -> Iterator[dict[str, Any]]:
    """Yields `message` as a dict in OpenAI's chat format, or one such dict for each of its tool results."""
    for result in message.results:
        yield {"role": "tool", "content": result.text, "tool_call_id": result.call_id}
    if not message.results:
        optional = {"reasoning_content": message.thought, "tool_calls": list(map(to_openai_call, message.calls))}
        yield {"role": message.role, "content": content} | {name: value for name, value in optional.items() if value}


def to_openai_call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _read_call(value: object) -> ToolCall:
    match value:
        case {"function": {"name": str(name), **function}, **call}:
            arguments = function.get("arguments") or "{}"
            text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
            return ToolCall(str(call.get("id") or ""), name, text)
    raise InputError(f"{quote(value)} is not a tool call. Give it an id, and a function with a name and arguments.")
