"""How a template is told of tools, of earlier calls and of their results. Where it has no way, they are written out."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from engine.core.chat.markers import CALL_STYLES, call_head
from engine.core.chat.messages import Message, ToolCall
from engine.core.options.params import GeneratorParams, callable_tools, must_call
from engine.core.options.tools import Tool
from engine.text.template import ChatTemplate

Escape = Callable[[str], str]
Numbered = tuple[int, Message]
# For a required call from a model that has no style of its own.
_STAND_IN = "smollm2"
_LISTED_IN_SYSTEM = ("phi4", "smollm2")
_INSTRUCTION = """\
You can call these functions:
<tools>{}</tools>

To call functions, reply with a JSON list in exactly this form, and with nothing else:
<tool_call>[{{"name": "function_name", "arguments": {{"argument": "value"}}}}]</tool_call>"""
_OTHERWISE = "\nOnce you have a function's result, or if no function is needed, answer the user in plain words."
_ANNOTATIONS = frozenset({"type", "description", "title", "default", "examples"})
_ONLY_PROPERTIES = _ANNOTATIONS | {"properties", "required", "additionalProperties", "$defs", "$schema", "x-guidance"}


@dataclass(frozen=True)
class ToolUse:
    """`own_style` is the one that the model was trained on, if that is known here."""

    own_style: str = ""
    template_writes_calls: bool = False
    result_role: str = "user"

    @classmethod
    def of(cls, template: ChatTemplate | None, kv_heads: int) -> "ToolUse":
        source = template.source if template else ""
        if "<|/tool|>" in source:
            return cls("phi4", result_role="tool_response")
        # The three sizes share one template, and only the 1.7B was trained to call.
        if "named SmolLM," in source and kv_heads == 32:
            return cls("smollm2")
        signs = {"qwen-xml": "<parameter=", "hermes": "<tool_call>", "llama3": "ipython"}
        style = next((style for style, sign in signs.items() if sign in source), "")
        # GLM has Hermes' marker around a form of its own.
        if not (style and template and "tools" in template.variables) or "<arg_key>" in source:
            return cls()
        return cls(style, "tool_calls" in source, "tool" if re.search(r"""['"]tool['"]""", source) else "user")

    def style_for(self, params: GeneratorParams) -> str:
        """Empty where the reply can hold no call."""
        return (self.own_style or _STAND_IN * must_call(params)) if callable_tools(params) else ""

    def arguments(self, params: GeneratorParams, escape: Escape) -> dict[str, Any]:
        is_templates_job = self.style_for(params) in ("hermes", "qwen-xml", "llama3")
        return {"tools": json.loads(escape(params.tools))} if is_templates_job else {}

    def arranged(self, numbered: Sequence[Numbered], params: GeneratorParams) -> list[Numbered]:
        """With a system message to list the tools in, and with results split or joined as the template wants."""
        needs_system = self.style_for(params) in _LISTED_IN_SYSTEM and numbered[0][1].role != "system"
        arranged = [(0, Message.of("system", ""))] * needs_system
        for number, message in numbered:
            if message.results and self.result_role != "user":
                arranged += [(number, replace(message, parts=(result,))) for result in message.results]
            elif message.results and arranged and (last := arranged[-1][1]).results:
                arranged[-1] = number, replace(last, parts=last.parts + message.parts)
            else:
                arranged.append((number, message))
        return arranged

    def listing(self, text: str, params: GeneratorParams, escape: Escape) -> tuple[str, dict[str, Any]]:
        """The text and further fields of the first message."""
        if (style := self.style_for(params)) not in _LISTED_IN_SYSTEM:
            return text, {}
        functions = [tool.definition["function"] for tool in callable_tools(params)]
        listed = escape(json.dumps(functions, ensure_ascii=False))
        if style == "phi4":
            return text or "You can call tools.", {"tools": listed}
        instruction = _INSTRUCTION.format(listed) + _OTHERWISE * (not must_call(params))
        return "\n\n".join(filter(None, [text, instruction])), {}

    def turn(self, message: Message, names: Mapping[str, str], escape: Escape) -> tuple[str, str, dict[str, Any]]:
        """Its role, text and further fields. `names` has the tool for each call's id."""
        text = escape(message.content)
        if results := message.results:
            if self.result_role == "user":
                return (
                    "user",
                    "\n".join(f"<tool_response>\n{escape(one.text)}\n</tool_response>" for one in results),
                    {},
                )
            call_id = results[0].call_id
            return self.result_role, text, {"tool_call_id": escape(call_id), "name": escape(names.get(call_id, ""))}
        if message.calls and self.template_writes_calls:
            return message.role, text, {"tool_calls": [_for_template(call, escape) for call in message.calls]}
        written = self._written(message.calls, escape) if message.calls else ""
        return message.role, "\n".join(filter(None, [text, written])), {}

    def _written(self, calls: Sequence[ToolCall], escape: Escape) -> str:
        style = CALL_STYLES[self.own_style or _STAND_IN]
        objects = [escape(f"{call_head(style, call.name)} {call.arguments}}}") for call in calls]
        if style.is_list:
            return f"{style.opener}[{', '.join(objects)}]{style.closer}"
        return "\n".join(f"{style.opener}\n{one}\n{style.closer}".strip() for one in objects)


def takes_xml(tool: Tool) -> bool:
    """A schema that says more than what its properties are can only be held to in JSON."""
    schema = tool.schema
    is_closed = schema.get("additionalProperties") is False and schema.keys() <= _ONLY_PROPERTIES
    return is_closed and "properties" in schema and all(re.fullmatch(r"[^>\n]+", key) for key in schema["properties"])


def verbatim_parameters(tools: Sequence[Tool]) -> tuple[tuple[str, str], ...]:
    """The texts that may be anything, or one of a list."""
    return tuple(
        (tool.name, key)
        for tool in filter(takes_xml, tools)
        for key, schema in tool.schema["properties"].items()
        if isinstance(schema, dict)
        and schema.get("type") == "string"
        and schema.keys() <= {*_ANNOTATIONS, "enum"}
        and all(isinstance(choice, str) and "\n" not in choice for choice in schema.get("enum", [""]) or [None])
    )


def _for_template(call: ToolCall, escape: Escape) -> dict[str, Any]:
    """Templates want the arguments as an object, where OpenAI has them as text."""
    arguments: object = escape(call.arguments)
    with suppress(ValueError, RecursionError):
        arguments = json.loads(escape(json.dumps(json.loads(call.arguments or "{}"), ensure_ascii=False)))
    return {"id": escape(call.id), "type": "function", "function": {"name": escape(call.name), "arguments": arguments}}
