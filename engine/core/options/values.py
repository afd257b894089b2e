"""Readers for the values that are more than a number. Each raises ValueError with what it expected."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from engine.core.options.grammar import regex_grammar, schema_grammar
from engine.core.spelling import read_float, squash
from engine.core.textfiles import parse_json

BAN = -100.0
_BIAS_FORM = f'tokens with amounts from {BAN:g} to {-BAN:g}, such as " the" = -5, or 1234 = ban'


class Biases(dict[str, float]):
    """By token id or text. Text that looks like an id stands in quotes. Never changed, so it can be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __add__(self, other: "Biases") -> "Biases":
        return Biases({**self, **other})


def read_string(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("text")
    return value


def read_texts(value: object) -> tuple[str, ...]:
    if isinstance(value, str) and (value.startswith('["') or value == "[]"):
        try:
            value = json.loads(value)
        except ValueError:
            raise ValueError('text, or a JSON list such as ["one", "two"]') from None
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        raise ValueError("text or a list of texts")
    return tuple(item for item in items if item)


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
    found = re.fullmatch(r"(.+?)\s*[=:]([^=:]+)", line)
    if not found:
        raise ValueError(_BIAS_FORM)
    key = found[1]
    if quoted := re.fullmatch(r"\s*[\"'“‘](.+)[\"'”’]", key):
        key = quoted[1]
        with suppress(ValueError):
            key = json.loads(f'"{key}"')
        key = f'"{key}"' if key.isdecimal() else key
    return key, found[2]


def _bias_amount(given: object) -> float:
    with suppress(ValueError):
        amount = BAN if squash(given) == "ban" or str(given).strip() in ("-inf", "-.inf") else read_float(given)
        if abs(amount) <= -BAN:
            return amount
    raise ValueError(_BIAS_FORM)


def read_schema(value: object) -> str:
    """As strict JSON text."""
    if isinstance(value, str) and not value.strip():
        return ""
    schema = parse_json(value, "json_schema") if isinstance(value, str) else value
    try:
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        text = ""
    if not text.startswith("{"):
        raise ValueError('a JSON schema, such as {"type": "object"}')
    schema_grammar(text)
    return text


def read_regex(value: object) -> str:
    if pattern := read_string(value):
        regex_grammar(pattern)
    return pattern
