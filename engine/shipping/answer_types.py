"""Derives the types of an exported program's results from `json_schema` and from the tools' schemas."""

import itertools
import json
import keyword
import re
from typing import Any, NamedTuple

from engine.core.options.params import GeneratorParams, callable_tools
from engine.text.grammar.schemas import DEFINITION, Schema, choices

_SCALARS = {"string": ("str", "string"), "integer": ("int", "long"), "number": ("float", "double")}
_SCALARS |= {"boolean": ("bool", "bool")}
_MAX_DEPTH = 6
# What every C# record has already.
_RECORD_MEMBERS = {"Clone", "Deconstruct", "EqualityContract", "Equals", "Finalize", "GetHashCode", "GetType"}
_RECORD_MEMBERS |= {"MemberwiseClone", "PrintMembers", "ReferenceEquals", "ToString"}


class ValueType(NamedTuple):
    """A type as each language spells it."""

    python: str
    csharp: str


_ANY = ValueType("Any", "JsonElement")


class RecordField(NamedTuple):
    key: str  # In the JSON.
    name: str  # In C#.
    type: ValueType
    is_required: bool

    @property
    def csharp_type(self) -> str:
        """The property's type, with `required`, or nullable if the JSON may lack it."""
        return f"required {self.type.csharp}" if self.is_required else f"{self.type.csharp.removesuffix('?')}?"


class RecordType(NamedTuple):
    name: str
    fields: list[RecordField]

    @property
    def has_python_names(self) -> bool:
        keys = [one.key for one in self.fields]
        return all(re.fullmatch(r"[A-Za-z]\w*", key, re.ASCII) and not keyword.iskeyword(key) for key in keys)


class ToolType(NamedTuple):
    call: str  # The name of the type for a call of this tool.
    arguments: ValueType


class AnswerTypes:
    """`records` are in an order in which each comes after those that it uses."""

    def __init__(self, params: GeneratorParams) -> None:
        self.records: list[RecordType] = []
        self._names = {"ToolCall"}  # The programs' own type, whose name a tool called `tool` would take.
        schema = json.loads(params.json_schema) if params.json_schema else None
        self.fields = None if schema is None else self._type_of(schema, schema, "Fields", 0)
        self.tools = {
            tool.name: ToolType(
                _unused(f"{pascal_case(tool.name)}Call", self._names),
                self._type_of(tool.schema, tool.schema, f"{pascal_case(tool.name)}Arguments", 0),
            )
            for tool in (() if params.raw else callable_tools(params))
        }

    @property
    def python_imports(self) -> list[str]:
        """The names that the Python needs from `typing`."""
        fields = [one for record in self.records for one in record.fields]
        spelled = [one.type.python for one in fields] + ([self.fields.python] if self.fields else [])
        needs = {
            "Any": True,
            "Literal": self.tools or any("Literal[" in one for one in spelled),
            "NotRequired": not all(one.is_required for one in fields),
            "TypedDict": self.records or self.tools,
        }
        return [name for name, is_needed in needs.items() if is_needed]

    def _type_of(self, schema: Any, root: Schema, name: str, depth: int) -> ValueType:
        is_local = all(DEFINITION.fullmatch(one) for one in re.findall(r'"\$ref": "([^"]*)"', json.dumps(schema)))
        plain = (choices(schema, root) if is_local and depth < _MAX_DEPTH else None) or []
        kinds = [one for one in plain if one["type"] != "null"]
        if len(kinds) != 1:
            return _ANY
        python, csharp = self._plain_type(kinds[0], root, name, depth)
        return ValueType(python, csharp) if len(plain) == 1 else ValueType(f"{python} | None", f"{csharp}?")

    def _plain_type(self, schema: Schema, root: Schema, name: str, depth: int) -> ValueType:
        if schema["type"] == "string" and "enum" in schema:
            return ValueType(f"Literal[{', '.join(map(python_literal, schema['enum']))}]", "string")
        if schema["type"] in _SCALARS:
            return ValueType(*_SCALARS[schema["type"]])
        if schema["type"] == "array":
            item = self._type_of(schema.get("items", {}), root, f"{name}Item", depth + 1)
            return ValueType(f"list[{item.python}]", f"List<{item.csharp}>")
        if not schema.get("properties"):
            return ValueType("dict[str, Any]", "JsonElement")
        name, fields = _unused(name, self._names), []
        taken = {name, *_RECORD_MEMBERS}
        for key, inner in schema["properties"].items():
            value = self._type_of(inner, root, name + pascal_case(key), depth + 1)
            fields.append(RecordField(key, _unused(pascal_case(key), taken), value, key in schema.get("required", ())))
        self.records.append(RecordType(name, fields))
        return ValueType(name, name)


def pascal_case(text: str) -> str:
    """Returns a name that is an identifier in both languages, such as `DueDate` for `due date`."""
    name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", text) if f"a{word}".isidentifier())
    return name if name.isidentifier() and max(name) <= "\uffff" else f"Value{re.sub(r'[^A-Za-z0-9]', '', name)}"


def python_literal(text: str) -> str:
    """Returns a Python string in double quotes. Only printable characters stand for themselves."""
    escaped = (char if char.isprintable() and char != "\\" else ascii(char)[1:-1] for char in text)
    return '"{}"'.format("".join(escaped).replace('"', '\\"'))


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}{number}" for number in itertools.count(2))
    free = next(one for one in itertools.chain([name], numbered) if one not in taken)
    taken.add(free)
    return free
