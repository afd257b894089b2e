"""A JSON schema or a regex as a checked llguidance grammar."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

from llguidance import LLMatcher

from engine.core.errors import InputError
from engine.core.parsing.typed_values import quote

# With no white space a model loses its way at the first brace, and with any amount it may never write more.
_SPACING = r"\n? {1,16}|\n"
_LOOKAROUND = re.compile(r"\(\?<?[=!]|(?<!\\)\\[bB1-9]")


class Enforceable(NamedTuple):
    """A schema that llguidance takes, and the parts of the user's own that it lacks."""

    schema: str
    left_out: tuple[str, ...] = ()


@lru_cache(maxsize=256)
def enforceable(schema: str) -> Enforceable:
    if not LLMatcher.validate_grammar(_compiled(schema)):
        return Enforceable(schema)
    left_out: list[str] = []
    simpler = json.loads(schema, object_hook=partial(_simplified, left_out))
    text = json.dumps({**(simpler or {"not": {}}), "x-guidance": {"lenient": True}}, ensure_ascii=False)
    _, warnings = LLMatcher.validate_grammar_with_warnings(_checked("json_schema", lambda: _compiled(text)))
    return Enforceable(text, tuple(dict.fromkeys([*left_out, *map(_named, warnings)])))


def schema_grammar(schema: str) -> str:
    return _compiled(enforceable(schema).schema)


def subschema_grammar(part: object, whole: Mapping[str, Any]) -> str:
    shared = {key: whole[key] for key in ("$defs", "x-guidance") if key in whole}
    return _compiled(json.dumps({"allOf": [part], **shared}))


def regex_grammar(pattern: str) -> str:
    return _checked("regex", lambda: LLMatcher.grammar_from_regex(pattern))


def _compiled(schema: str) -> str:
    return LLMatcher.grammar_from_json_schema(schema, defaults={"whitespace_pattern": _SPACING})


def _simplified(left_out: list[str], part: dict[str, Any]) -> object:
    """What pydantic and zod write, in terms that llguidance has."""
    match part:
        case {"oneOf": list(), "discriminator": {"propertyName": str(tag)}}:
            # With its tag written out, a value can fit only one of the choices.
            part["anyOf"] = [{"allOf": [choice, {"required": [tag]}]} for choice in part.pop("oneOf")]
        case {"pattern": str(pattern)} if _LOOKAROUND.search(pattern):
            left_out.append(f"the pattern {quote(part.pop('pattern'))}")
        case {"propertyNames": {"enum": list(names)}, "additionalProperties": values} if "properties" not in part:
            part |= {"properties": dict.fromkeys(names, values), "additionalProperties": False}
            del part["propertyNames"]
    if part.get("propertyNames") == {"type": "string"}:
        del part["propertyNames"]
    return False if part == {"not": {}} else part


def _named(warning: str) -> str:
    if warning.startswith("oneOf"):
        return "that only one choice of a oneOf fits"
    return re.sub(r'Unimplemented keys: |[\[\]"]', "", warning.replace("Unknown format:", "the format"))


def _checked(option: str, build: Callable[[], str]) -> str:
    try:
        grammar = build()
        fault = LLMatcher.validate_grammar(grammar)
    except ValueError as error:
        fault = str(error)
    if fault:
        # A regex fault draws the pattern over several lines, and then names the cause.
        cause = next((line for line in fault.splitlines() if line.startswith("error:")), fault.splitlines()[0])
        raise InputError(f"{option} cannot be enforced: {cause.removeprefix('error: ')[:200]}. Correct or simplify it.")
    return grammar
