"""What an option's declaration consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, Generic, NamedTuple, TypeVar, cast

from pydantic import AfterValidator, PlainValidator, TypeAdapter, ValidationError

from engine.core.errors import InputError
from engine.core.options.values import Biases, read_biases, read_string, read_texts
from engine.core.parsing.typed_values import quote, read_bool, read_float, read_int
from engine.core.parsing.validation import explain

if TYPE_CHECKING:
    from engine.core.options.table import Options

T = TypeVar("T")
_READERS: Mapping[type, Callable[[object], object]] = MappingProxyType(
    {bool: read_bool, int: read_int, float: read_float, str: read_string, tuple: read_texts, Biases: read_biases}
)


class Inert(NamedTuple):
    """Why an option has no effect, or with `is_conflict` cannot be used. Setting `cause` to `fix` mends that."""

    reason: str
    cause: str | None = None
    fix: object = None
    is_conflict: bool = False


@dataclass
class Option(Generic[T]):
    """One option. Its type is that of its default; read from an `Options` it gives the value in force.

    One that `is_off_at_zero` is strictest just above 0, and loosens as it grows.
    """

    default: T
    group: str
    help: str
    valid: tuple[float, float] | None = None
    slider: tuple[float, float, float] | None = None
    is_off_at_zero: bool = False
    in_genai: bool = False
    shapes_prompt: bool = False
    inert: Callable[[Options], Inert | None] = lambda options: None
    reader: Callable[[object], T] | None = None
    example: str = ""
    name: str = field(init=False)

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, options: Options, owner: type) -> T:
        return cast(T, self if options is None else options.values[self.name])

    @cached_property
    def annotation(self) -> Any:
        """The pydantic type that reads and checks it."""
        reader = PlainValidator(self.reader or _READERS[type(self.default)])
        return Annotated[object, reader, AfterValidator(self._within_range)]

    def read(self, given: object) -> T:
        """The value that `given` stands for."""
        try:
            return self._adapter.validate_python(given)
        except ValidationError as failure:
            raise InputError(explain(failure.errors()[0], self.name)) from None

    @cached_property
    def _adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self.annotation)

    def _within_range(self, value: Any) -> Any:
        if self.valid and not self.valid[0] <= value <= self.valid[1]:
            low, high = self.valid
            raise InputError(f"{self.name} is {quote(value)}, which is out of range. Use a value from {low} to {high}.")
        return value
