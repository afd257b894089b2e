"""The values that an experiment varies, as people write them, and the names that they are shown under."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from engine.core.errors import InputError
from engine.core.options.framing import Examples
from engine.core.options.presets import Preset
from engine.core.options.table import OPTIONS, find_option
from engine.core.options.values import read_string
from engine.core.parsing.typed_values import normalise_name, quote, read_float, read_int
from engine.core.requests.load_options import LoadOptions
from engine.experiments.design import BUILD_SETTINGS, MAX_REPLIES, Axis, Variant

_MOST_VALUES = 50
_LONGEST_NAME = 32
# Their values are mappings themselves.
_MAPPED = ("logit_bias", "template_args", "json_schema")


def setting_named(name: object) -> str:
    return normalise_name(name) if normalise_name(name) in BUILD_SETTINGS else find_option(name).name


def read_setting(name: str, given: object) -> Any:
    if name in OPTIONS:
        return OPTIONS[name].read(given)
    try:
        value = read_string(given).strip()
    except ValueError:
        value = ""
    if not value:
        raise InputError(f"{name} is {quote(given)}. Give its name.")
    chosen: dict[str, Any] = {"model": "", name: value if name == "model" else value.lower()}
    return getattr(LoadOptions(**chosen), name)


def read_axes(given: Sequence[tuple[str, object]]) -> tuple[Axis, ...]:
    """Values are a list, a typed line, or a mapping from the names that they are to have."""
    axes: dict[str, Axis] = {}
    for spelled, values in given:
        if (name := setting_named(spelled)) in axes:
            raise InputError(f"{name} is varied twice. Give all its values in one place.")
        items = _named_items(name, values)
        if not 1 <= len(items) <= _MOST_VALUES:
            raise InputError(f"{name} has {len(items)} values. Give 1 to {_MOST_VALUES}, such as 0.5, 1, 1.5.")
        named: dict[str, Any] = {}
        for number, (title, item) in enumerate(items, 1):
            value = read_setting(name, "" if item is None and title else item)
            if value not in named.values():
                if (title := title or value_name(value) or f"#{number}") in named:
                    raise InputError(f"Two values of {name} are called {quote(title)}. Rename one.")
                named[title] = value
        axes[name] = Axis(name, named)
    return tuple(axes.values())


def read_variant(given: Mapping[str, Any], number: int, find_preset: Callable[[str], Preset]) -> Variant:
    """Beside its settings it may have a `name`, and a `preset` to start from."""
    entries = {normalise_name(key): value for key, value in given.items() if normalise_name(key) in ("name", "preset")}
    own = {setting_named(key): value for key, value in given.items() if normalise_name(key) not in entries}
    settings = {name: read_setting(name, value) for name, value in own.items()}
    preset = find_preset(str(entries["preset"])) if entries.get("preset") else None
    changes = [f"{name} {value_name(value) or f'#{number}'}" for name, value in settings.items()]
    name = str(entries.get("name") or "").strip() or ", ".join(
        [*[preset.name if preset else ""] * bool(preset), *changes]
    )
    return Variant(name or "starting settings", settings, preset)


def value_name(value: object) -> str:
    """Empty for one that is too long to be its own name."""
    if value in ("", (), {}):
        return "none"
    is_word = isinstance(value, str) and re.fullmatch(r"[^\W\d][\w./-]*", value) and value != "none"
    text = str(value) if is_word else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_NAME or (is_word and len(text) <= 2 * _LONGEST_NAME) else ""


def _named_items(name: str, values: Any) -> list[tuple[str, Any]]:
    kind = type(OPTIONS[name].default) if name in OPTIONS else str
    if isinstance(values, Mapping) and (name not in _MAPPED or _names_mappings(values)):
        return [(str(title), item) for title, item in values.items()]
    if kind is Examples and isinstance(values, list) and all(isinstance(item, Mapping) for item in values):
        return [("", values)] * bool(values)
    if isinstance(values, str) and name in ("precision", "provider"):
        values = re.findall(r"\w+", values)
    items = values if isinstance(values, list) else _split(values, name, kind)
    return [item if isinstance(item, Named) else ("", item) for item in items]


def _names_mappings(values: Mapping[str, Any]) -> bool:
    is_whole = (isinstance(item, Mapping) or item == "" or str(item).startswith("{") for item in values.values())
    return bool(values) and all(is_whole) and not {"properties", "items", "$defs"} & set(values)


class Named(tuple[str, Any]):
    """A value with its name, which may be empty, as an item of a list."""


def read_seeds(given: object) -> tuple[int, ...]:
    """A list of seeds, or how many to take from 0 on."""
    items = given if isinstance(given, list) else _split(given, "seeds", int)
    try:
        seeds = [read_int(item) for item in items]
    except ValueError:
        seeds = []
    if len(seeds) == 1 and not isinstance(given, list):
        seeds = list(range(min(seeds[0], MAX_REPLIES + 1)))
    if not seeds or min(seeds) < 0:
        raise InputError(f"The seeds are {quote(given)}. Give how many, such as 3, or a list such as 0, 7.")
    return tuple(dict.fromkeys(map(OPTIONS["random_seed"].read, seeds)))


def _split(given: object, name: str, kind: type) -> list[Any]:
    """Texts are parted by `|`. Numbers are listed, or are a range such as `0.5 to 1.5 by 0.25`."""
    if not isinstance(given, str):
        return [] if given is None else [given]
    if kind not in (int, float, bool):
        return [part.strip() for part in given.split("|")] if given.strip() else []
    typed = " ".join(given.strip("[] ").split())
    if re.search(r"(?i)to|\.\.|\d[-–]\d|\d [-–] \d", typed):
        return _range(typed, name)
    every = [part for part in re.split(r"[ ,;|]", typed) if part]
    apart = [part for part in re.split(r",? |[;|]", typed) if part]
    if apart == every or not apart[1:] or "." in typed or any(part.count(",") > 1 for part in apart):
        return every
    # Commas stand both between digits and between values: as in `1,2, 3`, `0,5, 1` or `1,000, 2,000`.
    if ", " in typed and _is_in_order(every) and not re.search(r"(?<!\d)0,\d|,0\d", typed):
        return every
    if kind is int and not all(re.fullmatch(r"\d{1,3}(,\d{3})?|\d+", part) for part in apart):
        raise InputError(
            f"The commas in {name}'s {quote(typed)} are unclear. Put a space after each that parts two values."
        )
    return apart


def _is_in_order(parts: Sequence[str]) -> bool:
    try:
        numbers = list(map(read_float, parts))
    except ValueError:
        return False
    return sorted(set(numbers)) in (numbers, numbers[::-1])


def _range(typed: str, name: str) -> list[str]:
    number = r" ?(-?(?:\d+[.,]?\d*|\.\d+)) ?"
    if not (found := re.fullmatch(f"(?i){number}to{number}by{number}", typed)):
        raise InputError(f"{name} has the range {quote(typed)}. Write it with its step, as in 0.5 to 1.5 by 0.25.")
    first, last, step = (Decimal(part.replace(",", ".")) for part in found.groups())
    count = int(abs((last - first) / step)) + 1 if step else 0
    step = abs(step).copy_sign(last - first)
    return [str(first + index * step) for index in range(min(count, _MOST_VALUES + 1))]
