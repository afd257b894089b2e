"""Parses an experiment's axes (the settings that it varies), variants and seeds, and names their values for display."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from engine.core.errors import InputError
from engine.core.options.framing import Examples
from engine.core.options.presets import Preset
from engine.core.options.table import OPTIONS, find_option
from engine.core.parsing.typed_values import normalise_name, quote, read_int
from engine.core.requests.load_options import LoadOptions
from engine.experiments.design import BUILD_SETTINGS, MAX_REPLIES, Axis, Variant

_MAX_VALUES = 50
_MAX_NAME_LENGTH = 32


def find_setting(name: object) -> str:
    """Returns the exact spelling of a generation option, "model", "precision" or "provider", or raises InputError."""
    return normalise_name(name) if normalise_name(name) in BUILD_SETTINGS else find_option(name).name


def _read_setting(name: str, raw: object) -> Any:
    if name in OPTIONS:
        return OPTIONS[name].read(raw)
    value = raw.strip() if isinstance(raw, str) else ""
    if not value:
        raise InputError(f"{quote(raw)} is not a {name}. Give the {name}'s name as text.")
    arguments: dict[str, Any] = {"model": "", name: value if name == "model" else value.lower()}
    return getattr(LoadOptions(**arguments), name)


def read_axes(raw: Sequence[tuple[str, object]]) -> tuple[Axis, ...]:
    """Parses the settings to vary, from (name, values) pairs. Values are a list, a line of text or a dict by label."""
    axes: dict[str, Axis] = {}
    for raw_name, values in raw:
        if (name := find_setting(raw_name)) in axes:
            raise InputError(f"{name} is varied twice. Give all its values in one place.")
        items = _named_items(name, values)
        if not 1 <= len(items) <= _MAX_VALUES:
            raise InputError(f"{name} has {len(items)} values. Give 1 to {_MAX_VALUES}, such as 0.5, 1, 1.5.")
        named: dict[str, Any] = {}
        for number, (title, item) in enumerate(items, 1):
            value = _read_setting(name, "" if item is None and title else item)
            if value not in named.values():
                title = title or value_name(value) or f"#{number}"
                if title in named:
                    raise InputError(f"Two values of {name} are called {quote(title)}. Rename one.")
                named[title] = value
        axes[name] = Axis(name, named)
    return tuple(axes.values())


def read_variant(raw: Mapping[str, Any], number: int, find_preset: Callable[[str], Preset]) -> Variant:
    """Parses one configuration to test: its settings, and optionally a `name` and a `preset` to start from."""
    entries = {normalise_name(key): value for key, value in raw.items() if normalise_name(key) in ("name", "preset")}
    raw_settings = {find_setting(key): value for key, value in raw.items() if normalise_name(key) not in entries}
    settings = {name: _read_setting(name, value) for name, value in raw_settings.items()}
    preset = find_preset(str(entries["preset"])) if entries.get("preset") else None
    changes = [f"{name} {value_name(value) or f'#{number}'}" for name, value in settings.items()]
    name = str(entries.get("name") or "").strip() or ", ".join([preset.name, *changes] if preset else changes)
    return Variant(name or "starting settings", settings, preset)


def value_name(value: object) -> str:
    """Returns a short display name for a setting's value, or an empty string if the value is too long for one."""
    if value in ("", (), {}):
        return "none"
    is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./-]*", value) and value != "none"
    text = str(value) if is_word else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_NAME_LENGTH or (is_word and len(text) <= 2 * _MAX_NAME_LENGTH) else ""


def _named_items(name: str, values: Any) -> list[tuple[str, Any]]:
    """Returns the values to try for the setting `name` as (display name or "", value) pairs. Keeps existing pairs."""
    kind = type(OPTIONS[name].default) if name in OPTIONS else str
    takes_mapping = name in OPTIONS and OPTIONS[name].takes_mapping
    if isinstance(values, Mapping) and (not takes_mapping or _is_mapping_of_names(values)):
        return [(str(title), item) for title, item in values.items()]
    if kind is Examples and isinstance(values, list) and all(isinstance(item, Mapping) for item in values):
        return [("", values)] if values else []
    if isinstance(values, str) and name in ("precision", "provider"):
        values = re.findall(r"\w+", values)
    items = values if isinstance(values, list) else _split_line(values, name, kind)
    return [item if isinstance(item, tuple) else ("", item) for item in items]


def _is_mapping_of_names(values: Mapping[str, Any]) -> bool:
    """Returns whether a dict holds several named values of an option, rather than being one value such as a schema."""
    is_value = (isinstance(item, Mapping) or item == "" or str(item).startswith("{") for item in values.values())
    return bool(values) and all(is_value) and not {"properties", "items", "$defs"} & set(values)


def read_seeds(raw: object) -> tuple[int, ...]:
    """Parses a list of seeds, or a count n that stands for the seeds 0 to n - 1."""
    items = raw if isinstance(raw, list) else _split_line(raw, "seeds", int)
    try:
        seeds = [read_int(item) for item in items]
    except ValueError:
        seeds = []
    if len(seeds) == 1 and not isinstance(raw, list):
        seeds = list(range(min(seeds[0], MAX_REPLIES + 1)))
    if not seeds or min(seeds) < 0:
        raise InputError(f"The seeds cannot be {quote(raw)}. Give a count such as 3, or a list such as 0, 7.")
    return tuple(dict.fromkeys(map(OPTIONS["random_seed"].read, seeds)))


def _split_line(raw: object, name: str, kind: type) -> list[Any]:
    """Splits a typed line into values: texts at `|`, and numbers at commas, spaces, `;` and `|`.

    Where only spaces, `;` or `|` separate the values, as in `0,5; 1`, a comma is part of a number. Elsewhere a comma
    that could be either, as in a lone `0,7`, is refused. Numbers may also be a range, such as `0.5 to 1.5 by 0.25`.
    """
    if not isinstance(raw, str):
        return [] if raw is None else [raw]
    if kind not in (int, float, bool):
        return [part.strip() for part in raw.split("|")] if raw.strip() else []
    line = " ".join(raw.strip("[] ").split())
    if re.search(r"(?i)to|\.\.|\d[-–]\d|\d [-–] \d", line):
        return _expand_range(line, name)
    words = [word for word in re.split(r", |[ ;|]", line) if word]
    if len(words) > 1 and ", " not in line and "." not in line and all(word.count(",") < 2 for word in words):
        return words
    # The pattern matches thousands such as 1,000 and 1,000,000. Only a fractional option can have a decimal comma.
    for word in words:
        if re.fullmatch(r"-?\d{1,3},\d{3}|.*\d,0\d.*", word) or (kind is float and re.fullmatch(r"-?\d+,\d+", word)):
            raise InputError(
                f"In {name}, {quote(word)} is ambiguous: the comma could separate two values or be part of one number. "
                "Put a space after each comma between values, and write numbers without commas, such as 0.7 or 1000."
            )
    return [value for value in re.split(r"[ ,;|]", line) if value]


def _expand_range(line: str, name: str) -> list[str]:
    number = r" ?(-?(?:\d+[.,]?\d*|\.\d+)) ?"
    if not (found := re.fullmatch(f"(?i){number}to{number}by{number}", line)):
        raise InputError(f"{name} has the range {quote(line)}. Write it with its step, as in 0.5 to 1.5 by 0.25.")
    if grouped := re.search(r"\b[1-9]\d{0,2},\d{3}\b", line):
        raise InputError(f"In {name}, the comma in {grouped[0]} is ambiguous. Write numbers like 1000 or 0.7.")
    first, last, step = (Decimal(part.replace(",", ".")) for part in found.groups())
    count = int(abs((last - first) / step)) + 1 if step else 0
    step = abs(step).copy_sign(last - first)
    return [str(first + index * step) for index in range(min(count, _MAX_VALUES + 1))]
