"""Converts an option's value to the text shown in its input box, and typed text back to a value."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from engine import GeneratorParams
from engine.core.options.framing import Examples, examples_text
from engine.core.options.option import Option
from engine.core.options.values import Biases
from playground.web.feature import Value
from playground.wording.basics import shorten

_ESCAPES = (("\\", "\\\\"), ("\n", "\\n"), ("\t", "\\t"), ("\r", "\\r"))


def to_box(value: Any) -> Value:
    if isinstance(value, Biases):
        return "\n".join(f"{_bias_key(key)} = {amount:g}" for key, amount in value.items())
    if isinstance(value, Examples):
        typed = examples_text(value)
        return json.dumps(value, ensure_ascii=False, indent=1) if typed is None else typed
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False) if value else ""
    if isinstance(value, tuple):
        return "\n".join(text.translate({ord(char): code for char, code in _ESCAPES}) for text in value)
    if isinstance(value, float):
        return np.format_float_positional(value, trim="-")
    return value if isinstance(value, bool) else str(value)


def short_value(value: Any) -> str:
    """Returns an option's value in a few characters, for a sentence or a label."""
    text = to_box(value)
    if isinstance(value, int | float):
        return str(text).lower()
    return f"“{shorten(str(text), 24)}”" if text else "empty"


def describe_fixes(fixes: Mapping[str, object]) -> str:
    """Returns the label of the button that sets these options."""
    return "Set " + ", ".join(f"{name} to {shorten(json.dumps(value), 90)}" for name, value in fixes.items())


def changes_between(before: GeneratorParams, after: GeneratorParams) -> list[tuple[str, str, str]]:
    """Returns the name, the old and the new short value of each option that differs."""
    changed = (name for name, value in after.values.items() if value != before.values[name])
    return [(name, short_value(before.values[name]), short_value(after.values[name])) for name in changed]


def from_box(option: Option[Any], typed: Value) -> object:
    if type(option.default) is tuple:
        chars = {code: char for char, code in _ESCAPES}
        return [re.sub(r"\\.", lambda found: chars.get(found[0], found[0]), line) for line in str(typed).split("\n")]
    return option.default if typed == "" and not option.slider else typed


def _bias_key(key: str) -> str:
    return key if re.fullmatch(r'\d+|"\d+"', key) else json.dumps(key, ensure_ascii=False)
