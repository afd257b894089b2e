"""The tools that a model may call, and the schema that each one's arguments are held to."""

import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from engine.core.errors import InputError, require_at_most
from engine.core.options.grammar import enforceable
from engine.core.options.values import as_schema, read_string
from engine.core.parsing.text_files import parse_json
from engine.core.parsing.typed_values import quote

MAX_TOOLS = 128
CHOICES = ("auto", "none", "required")
_NAME = re.compile(r"[\w.:/-]{1,128}", re.ASCII)
_FORM = 'a JSON list such as [{"name": "get_time", "description": "...", "parameters": {"type": "object"}}]'
# With one of these, a property that is not listed may still be wanted.
_OPEN_ENDED = frozenset(
    {"additionalProperties", "patternProperties", "minProperties", "allOf", "anyOf", "oneOf", "$ref"}
)


class Tool(NamedTuple):
    """`definition` is in OpenAI's form. `schema` is what is enforced, which lacks the parts in `left_out`."""

    name: str
    definition: Mapping[str, Any]
    schema: Mapping[str, Any]
    left_out: tuple[str, ...]

    @property
    def undescribed(self) -> list[str]:
        """The required arguments that are not among its properties, which is most often a slip."""
        properties = self.schema.get("properties")
        return [name for name in self.schema.get("required", ()) if properties and name not in properties]


def read_tools(value: object) -> str:
    """As JSON text, in OpenAI's form."""
    if isinstance(value, str):
        if value.lstrip()[:1] not in ("", "[", "{"):
            raise ValueError(_FORM)
        value = parse_json(value, "tools") if value.strip() else []
    items = as_schema([value] if isinstance(value, Mapping) else value)
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ValueError(_FORM)
    require_at_most(len(items), MAX_TOOLS, "tools")
    try:
        text = json.dumps(list(map(_definition, items)), ensure_ascii=False, allow_nan=False) if items else ""
    except TypeError:
        raise ValueError(_FORM) from None
    names = [tool.name for tool in tools_in(text)]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two tools are named {twice}. Rename one.")
    return text


def read_tool_choice(value: object) -> str:
    choice = read_string(value).strip()
    return choice.lower() or "auto" if choice.lower() in ("", *CHOICES) else choice


@lru_cache(maxsize=16)
def tools_in(text: str) -> tuple[Tool, ...]:
    return tuple(map(_tool, json.loads(text or "[]")))


def _definition(item: dict[str, Any]) -> dict[str, Any]:
    if item.get("type", "function") != "function":
        raise InputError(f"A tool has the type {quote(item['type'])}, and only functions can be called. Leave it out.")
    given = item.get("function", item)
    if not isinstance(given, dict) or not isinstance(name := given.get("name"), str):
        raise ValueError(_FORM)
    if not _NAME.fullmatch(name):
        raise InputError(f"{quote(name)} cannot be a tool's name. Use up to 128 letters, digits, _, -, ., : and /.")
    # As MCP and Anthropic call it.
    schema: object = next((given[key] for key in ("parameters", "inputSchema", "input_schema") if given.get(key)), {})
    if stray := [key for key in given if key.lower().startswith(("param", "arg", "propert")) and key != "parameters"]:
        raise InputError(f"The tool {name} has {quote(stray[0])}. Put the schema of its arguments under parameters.")
    if not isinstance(schema, dict) or schema.get("type", "object") != "object" or _are_bare_properties(schema):
        raise InputError(
            f'The parameters of {name} must be a schema such as {{"type": "object", "properties": {{...}}}}.'
        )
    parameters = schema or {"type": "object", "properties": {}}
    return {
        "type": "function",
        "function": {"name": name, "description": str(given.get("description") or ""), "parameters": parameters},
    }


def _are_bare_properties(schema: dict[str, Any]) -> bool:
    return bool(schema) and not schema.keys() & {"type", "properties", *_OPEN_ENDED}


def _tool(definition: dict[str, Any]) -> Tool:
    name, schema = definition["function"]["name"], {**definition["function"]["parameters"], "type": "object"}
    properties, required = schema.get("properties"), schema.get("required", [])
    # A small model would make up more.
    if isinstance(properties, dict) and isinstance(required, list) and not schema.keys() & _OPEN_ENDED:
        schema["additionalProperties"] = any(key not in properties for key in map(str, required))
    try:
        text, left_out = enforceable(json.dumps(schema, ensure_ascii=False))
    except InputError as error:
        raise InputError(str(error).replace("json_schema", f"The schema of the tool {name}", 1)) from None
    return Tool(name, definition, json.loads(text), left_out)
