"""The base of the pydantic models that files are read into, and their errors in a user's words."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import ErrorDetails

from engine.core.errors import InputError
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.typed_values import normalise_name, quote, read_bool, read_float, read_int

Flag = Annotated[bool, BeforeValidator(read_bool)]
Number = Annotated[float, BeforeValidator(read_float)]
Whole = Annotated[int, BeforeValidator(read_int)]
Count = Annotated[Whole, Field(gt=0)]
Name = Annotated[
    str, BeforeValidator(lambda given: given.strip() if isinstance(given, str) else given), Field(min_length=1)
]
TokenIds = Annotated[tuple[Whole, ...], BeforeValidator(lambda given: given if isinstance(given, list) else [given])]


class Lines(dict[str, Any]):
    """A mapping that knows the line of each of its keys."""

    lines: dict[str, int]


class EntryError(InputError):
    """Raised by a model about one of its keys, so that the message can have that key's line."""

    def __init__(self, key: object, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel):
    """An object in a file. Keys match in any spelling (top_k, Top-K, topK), and an empty value sets nothing."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True, protected_namespaces=())

    @classmethod
    def checked(cls, given: object, source: object) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as failure:
            error = failure.errors()[0]
            raise InputError(f"{_place(given, error, source)}: {explain(error)}") from None

    @classmethod
    def from_file(cls, path: Path, notes: list[str] | None = None, *, optional: bool = False) -> Self:
        return cls.checked(read_json_object(path, notes, optional=optional), path)

    @property
    def others(self) -> dict[str, Any]:
        """The entries that are no field."""
        return self.model_extra or {}

    @property
    def is_empty(self) -> bool:
        return not self.model_fields_set

    @classmethod
    def other_key(cls, key: str) -> str | None:
        """The name under which an entry that is no field is kept, if it is. May refuse it."""
        return key

    @model_validator(mode="before")
    @classmethod
    def _by_field_names(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        fields, entries = _field_names(cls), dict[str, Any]()
        for key, value in given.items():
            name = value is not None and (fields.get(normalise_name(key)) or cls.other_key(key))
            if name and entries.setdefault(name, value) is not value and entries[name] != value:
                raise EntryError(key, f"{name} is set twice, to different values. Remove one of them.")
        return entries


@cache
def _field_names(model: type[Section]) -> Mapping[str, str]:
    return {normalise_name(name): name for name in model.model_fields}


def explain(error: ErrorDetails, name: str = "") -> str:
    """A reader says what it expected in a ValueError, and gives a whole message in an InputError."""
    name = name or ".".join(map(str, error["loc"])) or "the file"
    cause, given = error.get("ctx", {}).get("error"), quote(error["input"])
    if isinstance(cause, InputError):
        return str(cause)
    if error["type"] == "missing":
        return f"{name} is missing. Restore it from the file's source."
    if error["type"] in ("model_type", "dict_type"):
        return f"{name} must be `name: value` entries, not {given}."
    if cause:
        return f"{name} must be {cause}, not {given}."
    return f"{name} is {given}: {error['msg'].replace('Input', 'it')}. Correct it."


def _place(given: Any, error: ErrorDetails, source: object) -> str:
    cause, line = error.get("ctx", {}).get("error"), 0
    for name in (*error["loc"], *([cause.key] if isinstance(cause, EntryError) else [])):
        keys = [key for key in given if normalise_name(key) == normalise_name(name)] if isinstance(given, Lines) else []
        if keys:
            key = name if name in keys else keys[0]
            line, given = given.lines[key], given[key]
    return f"{source}, line {line}" if line else str(source)
