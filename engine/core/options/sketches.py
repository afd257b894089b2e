"""Recognises a sketch of an answer, such as {"name": "string"}, that was given in place of a JSON schema.

A schema ignores keys that it does not know, so a sketch is a valid schema that every answer fits.
"""

from collections.abc import Mapping
from typing import Any

_KEYWORDS = frozenset(
    """type enum const $ref $dynamicRef allOf anyOf oneOf not if properties patternProperties additionalProperties
    propertyNames required dependentRequired dependentSchemas dependencies unevaluatedProperties minProperties
    maxProperties items prefixItems contains minItems maxItems uniqueItems pattern format minLength maxLength minimum
    maximum exclusiveMinimum exclusiveMaximum multipleOf""".split()  # noqa: SIM905
)
_ANNOTATIONS = ("title", "description", "default", "examples", "definitions")
_TYPE_NAMES = {name: name for name in ("string", "number", "integer", "boolean", "array", "object", "null")}
_TYPE_NAMES |= {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array"}


def is_sketch(schema: Mapping[str, Any]) -> bool:
    """Returns whether a schema has keys that mean nothing, and no keyword that constrains the answer."""
    has_stray_key = any(key not in _ANNOTATIONS and not key.startswith(("$", "x-")) for key in schema)
    return has_stray_key and _KEYWORDS.isdisjoint(schema)


def schema_for(sketch: object) -> Any:
    """Returns the schema that a sketch stands for. A value that is not the name of a type is taken as an example."""
    match sketch:
        case {"name": str(), "schema": dict(schema)}:  # The wrapper of OpenAI's response_format.
            return schema
        case dict() if not _KEYWORDS.isdisjoint(sketch):
            return sketch
        case dict():
            properties = {key: schema_for(value) for key, value in sketch.items()}
            return {"type": "object", "properties": properties, "required": list(sketch), "additionalProperties": False}
        case list():
            return {"type": "array"} | ({"items": schema_for(sketch[0])} if sketch else {})
        case str():
            return {"type": _TYPE_NAMES.get(sketch, "string")}
        case bool():
            return {"type": "boolean"}
    return {} if sketch is None else {"type": "number"}
