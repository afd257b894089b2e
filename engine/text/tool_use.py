"""Puts tool definitions, tool calls and their results into a prompt: through the chat template, or else as text."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from engine.core.chat.messages import Message, ToolCall
from engine.core.options.params import GeneratorParams, callable_tools, must_call
from engine.text.formats.base import CallFormat, Escape, Numbered, arguments_of
from engine.text.formats.instructed import InstructedCalls
from engine.text.formats.registry import CALL_FORMATS
from engine.text.template import ChatTemplate


@dataclass(frozen=True)
class ToolUse:
    """How tools appear in a model's prompts."""

    format: CallFormat
    template_writes_calls: bool = False
    result_role: str = "user"

    @classmethod
    def of(cls, template: ChatTemplate | None) -> "ToolUse":
        """Detects a model's tool call format from the source of its chat template."""
        for one in CALL_FORMATS.values():
            if template and one.tools_variable in ("", *template.variables) and one.is_used_by(template.source):
                return cls(one, "tool_calls" in template.source, one.result_role(template.source))
        return cls(InstructedCalls())

    @property
    def is_native(self) -> bool:
        """Whether the model's own template has the format, as opposed to an instruction of ours."""
        return not isinstance(self.format, InstructedCalls)

    def arguments(self, params: GeneratorParams, escape: Escape) -> dict[str, Any]:
        """Returns the chat template's variable for the tools, or {} unless the template lists the tools itself."""
        name = self.format.tools_variable
        return {name: json.loads(escape(params.tools))} if name and callable_tools(params) else {}

    def arrange_messages(self, numbered: Sequence[Numbered], params: GeneratorParams) -> list[Numbered]:
        """Splits or joins tool results to suit the chat template. Adds a system message if needed to list tools."""
        needs_system = self._lists_in_system(params) and numbered[0][1].role != "system"
        arranged = [(0, Message.of("system", ""))] if needs_system else []
        for number, message in self.format.arrange(numbered):
            if message.results and self.result_role != "user":
                arranged += [(number, replace(message, parts=(result,))) for result in message.results]
            elif message.results and arranged and (last := arranged[-1][1]).results:
                arranged[-1] = number, replace(last, parts=last.parts + message.parts)
            else:
                arranged.append((number, message))
        return arranged

    def add_tool_list(self, text: str, params: GeneratorParams, escape: Escape) -> tuple[str, dict[str, Any]]:
        """Returns the system message's text and extra keys, adding the tool definitions if the model needs that."""
        if not self._lists_in_system(params):
            return text, {}
        functions = [tool.definition["function"] for tool in callable_tools(params)]
        return self.format.list_tools(text, escape(json.dumps(functions, ensure_ascii=False)), must_call(params))

    def template_message(
        self, message: Message, names: Mapping[str, str], params: GeneratorParams, escape: Escape
    ) -> tuple[str, str, dict[str, Any]]:
        """Returns a message's role, text and extra keys for the chat template. `names` gives tools by call id."""
        text = escape(message.content)
        if results := message.results:
            if self.result_role == "user":
                responses = (f"<tool_response>\n{escape(result.text)}\n</tool_response>" for result in results)
                return "user", "\n".join(responses), {}
            call_id, name = self.format.call_id(results[0].call_id), names.get(results[0].call_id, "")
            return self.result_role, text, {"tool_call_id": escape(call_id), "name": escape(name)}
        if message.calls and self.template_writes_calls:
            return message.role, text, {"tool_calls": [self._for_template(call, escape) for call in message.calls]}
        written = self.format.write(message.calls, escape) if message.calls else ""
        thought = "" if params.thinking == "off" else escape(self.format.write_thought(message))
        return message.role, "\n".join(filter(None, [thought, text, written])), {}

    def _lists_in_system(self, params: GeneratorParams) -> bool:
        return bool(callable_tools(params)) and not self.format.tools_variable

    def _for_template(self, call: ToolCall, escape: Escape) -> dict[str, Any]:
        """Returns a tool call in OpenAI's format, but with the arguments as a dict, as chat templates expect."""
        by_name = arguments_of(call)
        arguments = escape(call.arguments) if by_name is None else _escaped(by_name, escape)
        function = {"name": escape(call.name), "arguments": arguments}
        return {"id": escape(self.format.call_id(call.id)), "type": "function", "function": function}


def _escaped(value: Any, escape: Escape) -> Any:
    """Escapes each string in a JSON value. In its JSON text, a special token with a quote in it would be missed."""
    if isinstance(value, dict):
        return {escape(key): _escaped(inner, escape) for key, inner in value.items()}
    if isinstance(value, list):
        return [_escaped(inner, escape) for inner in value]
    return escape(value) if isinstance(value, str) else value
