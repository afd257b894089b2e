"""Readers for the values that are more than a number. Each raises ValueError with what it expected."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self, TypeVar

from engine.core.errors import InputError
from engine.core.options.grammar import regex_grammar, schema_grammar
from engine.core.parsing.text_files import parse_json
from engine.core.parsing.typed_values import Bare, normalise_name, read_bool, read_float, read_int

T = TypeVar("T")
BAN = -100.0
_BIAS_FORM = f'tokens with amounts from {BAN:g} to {-BAN:g}, such as " the" = -5, or 1234 = ban'
_ARGUMENTS_FORM = 'names with values, such as {"enable_thinking": false}'


class FrozenMap(dict[str, T]):
    """Never changed, so it can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))

    def __add__(self, other: Self) -> Self:
        return type(self)({**self, **other})


class Biases(FrozenMap[float]):
    """By token id or text. Text that looks like an id stands in quotes."""


def read_string(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return str(value)


def read_texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and (value.startswith('["') or value == "[]"):
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError('text, or a JSON list such as ["one", "two"]') from None
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("text or a list of texts")
    return tuple(str(item) for item in items if item)


def read_tokens(value: object) -> tuple[str, ...]:
    """Each is a token's text, or its id in digits."""
    if isinstance(value, str) and re.fullmatch(r"\[? *\d[\d, ]*]?", value):
        value = re.findall(r"\d+", value)
    items = value if isinstance(value, list | tuple | str) else [value]
    return read_texts(items if isinstance(items, str) else [str(item) if type(item) is int else item for item in items])


def read_biases(value: object) -> Biases:
    """A mapping, its JSON, or a `token = amount` on each line."""
    if isinstance(value, str) and value.lstrip().startswith("{") and value.rstrip().endswith("}"):
        value = parse_json(value, "logit_bias")
    if isinstance(value, str | list):
        lines = value.split("\n") if isinstance(value, str) else map(str, value)
        value = dict(_bias_line(line) for line in lines if line.strip())
    if not isinstance(value, Mapping) or "" in value:
        raise ValueError(_BIAS_FORM)
    return Biases({str(key): _bias_amount(amount) for key, amount in value.items()})


def _bias_line(line: str) -> tuple[str, str]:
    sign = max(line.rfind("="), line.rfind(":"))
    if sign < 1:
        raise ValueError(_BIAS_FORM)
    key = line[:sign].rstrip() or line[0]
    if quoted := re.fullmatch(r"[\"'“‘](.+)[\"'”’]", key.lstrip()):
        key = quoted[1]
        with suppress(ValueError):
            key = json.loads(f'"{key}"')
        key = f'"{key}"' if key.isdecimal() else key
    return key, line[sign + 1 :]


def _bias_amount(given: object) -> float:
    with suppress(ValueError):
        amount = BAN if normalise_name(given) == "ban" or str(given).strip() in ("-inf", "-.inf") else read_float(given)
        if abs(amount) <= -BAN:
            return amount
    raise ValueError(_BIAS_FORM)


def read_schema(value: object) -> str:
    """As strict JSON text."""
    if isinstance(value, str) and not value.strip():
        return ""
    schema = parse_json(value, "json_schema") if isinstance(value, str) else as_schema(value)
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        text = ""
    if not text.startswith("{"):
        raise ValueError('a JSON schema, such as {"type": "object"}')
    schema_grammar(text)
    return text


def as_schema(value: object) -> Any:
    """In a schema that is written as YAML, JSON's spellings decide: `enum: [yes, no]` holds texts."""
    return _typed(value, _as_json)


def as_yaml(value: object) -> Any:
    """Dates stay text, since JSON has none."""
    return _typed(value, lambda bare: bare.meaning if isinstance(bare.meaning, int | float | None) else str(bare))


def _typed(value: object, meaning: Callable[[Bare], object]) -> Any:
    if isinstance(value, Mapping):
        return {key: _typed(item, meaning) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(item, meaning) for item in value]
    return meaning(value) if isinstance(value, Bare) else value


def _as_json(bare: Bare) -> object:
    with suppress(ValueError):
        return json.loads(bare.lower())
    return None if bare.meaning is None else str(bare)


def read_regex(value: object) -> str:
    if pattern := read_string(value):
        regex_grammar(pattern)
    return pattern


def read_thinking(value: object) -> str:
    """Empty, on, off, or a budget in digits."""
    if normalise_name(value) in ("", "default", "auto"):
        return ""
    with suppress(ValueError):
        if not isinstance(value, bool) and 0 <= (budget := read_int(value)) < 2**31:
            return str(budget or "off")
    with suppress(ValueError):
        return "on" if read_bool(value) else "off"
    raise ValueError("default, on, off, or a budget of tokens such as 256")


def read_template(value: object) -> str:
    source = read_string(value)
    if source.strip() and not re.search(r"{[{%]", source):
        raise ValueError("the text of a Jinja template, such as {% for message in messages %}...{% endfor %}")
    return source if source.strip() else ""


def read_arguments(value: object) -> FrozenMap[Any]:
    if isinstance(value, str):
        if value.strip() and not value.lstrip().startswith("{"):
            raise ValueError(_ARGUMENTS_FORM)
        value = parse_json(value, "template_args") if value.strip() else {}
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise ValueError(_ARGUMENTS_FORM)
    if "messages" in value:
        raise InputError("template_args cannot set messages, which is the chat itself. Leave it out.")
    try:
        return FrozenMap(json.loads(json.dumps(as_yaml(value), allow_nan=False)))
    except (TypeError, ValueError):
        raise ValueError(_ARGUMENTS_FORM) from None
