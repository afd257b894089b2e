"""Typed access to a model's config, with errors that name the file and the key."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from engine.core.errors import InputError
from engine.core.options import OPTIONS
from engine.core.preset_syntax import Entry
from engine.core.presets import add_setting
from engine.core.spelling import quote, read_int, squash

T = TypeVar("T")


class Fields:
    """One JSON object. Keys match in any letter case."""

    def __init__(self, values: Mapping[str, Any], source: object, prefix: str = "") -> None:
        self.values = values
        self.source = source
        self._prefix = prefix
        self._by_key = {squash(key): value for key, value in values.items()}

    def raw(self, key: str) -> Any:
        return self._by_key.get(squash(key))

    def block(self, key: str) -> Fields:
        return Fields(self.get(key, _read_object) or {}, self.source, f"{self._prefix}{key}.")

    def get(self, key: str, read: Callable[[Any], T]) -> T | None:
        value = self.raw(key)
        try:
            return None if value is None else read(value)
        except ValueError as expected:
            raise InputError(
                f"{self.source}: {self._prefix}{key} must be {expected}, not {quote(value)}. Correct it there."
            ) from None

    def require(self, key: str, read: Callable[[Any], T]) -> T:
        value = self.get(key, read)
        if value is None:
            raise InputError(f"{self.source}: {self._prefix}{key} is missing. Restore it from the model's source.")
        return value


def _read_object(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("an object in braces")
    return value


def read_name(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError("a name in quotes")
    return value.strip()


def read_count(value: object) -> int:
    if read_int(value) < 1:
        raise ValueError("a whole number above 0")
    return read_int(value)


def read_ids(value: object) -> tuple[int, ...]:
    return tuple(read_int(item) for item in (value if isinstance(value, list) else [value]))


def read_search(search: Fields, notes: list[str]) -> dict[str, Any]:
    """A `search` block. A bad entry costs a note and not the model, since a preset can replace it anyway."""
    values: dict[str, Any] = {}
    for name, value in search.values.items():
        try:
            if value is not None:
                add_setting(Entry(name, value, str(search.source)), values)
        except InputError as error:
            notes.append(f"{error} That entry is ignored.")
    return values


def read_generation_config(config: Fields, notes: list[str]) -> dict[str, Any]:
    """The search options of a transformers `generation_config.json`, whose `max_length` is no real limit."""
    shared = [name for name, option in OPTIONS.items() if option.in_genai and name != "max_length"]
    return read_search(Fields({name: config.raw(name) for name in shared}, config.source), notes)
