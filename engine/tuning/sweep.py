"""What a sweep is to run: one or two options over values, times prompts, times seeds."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from engine.core.errors import InputError
from engine.core.options import OPTIONS, find_option
from engine.core.params import GeneratorParams, refuse_conflicts
from engine.core.spelling import quote, read_int
from engine.tuning.batching import single
from engine.tuning.checks import Check

MAX_SWEEP_REPLIES = 20_000
_MOST_VALUES = 50
Cell = tuple[Any, ...]


@dataclass(frozen=True)
class Sweep:
    """A cell holds a value for each of `axes`."""

    base: GeneratorParams
    axes: Mapping[str, tuple[Any, ...]]
    prompts: tuple[str, ...]
    seeds: tuple[int, ...] = (0,)
    check: Check | None = None

    def __post_init__(self) -> None:
        if not 1 <= len(self.axes) <= 2:
            raise InputError(f"A sweep varies one or two options, not {len(self.axes)}. Name them with their values.")
        if {"random_seed", "num_samples", "num_return_sequences"} & set(self.axes):
            raise InputError("A cell has one reply for each prompt and seed. Vary another option, and give more seeds.")
        if not self.prompts:
            raise InputError("The sweep has no prompts. Give at least one.")
        if self.size > MAX_SWEEP_REPLIES:
            raise InputError(f"This sweep has {self.size:,} replies, and the limit is {MAX_SWEEP_REPLIES:,}. Split it.")
        for cell in self.cells:
            refuse_conflicts(self.params(cell))

    @property
    def cells(self) -> list[Cell]:
        return list(itertools.product(*self.axes.values()))

    @property
    def size(self) -> int:
        return math.prod(map(len, (*self.axes.values(), self.prompts, self.seeds)))

    def settings(self, cell: Cell) -> dict[str, Any]:
        return dict(zip(self.axes, cell, strict=True))

    def params(self, cell: Cell) -> GeneratorParams:
        return single(self.base.replace(**self.settings(cell)))

    def warnings(self) -> list[str]:
        """For options that have no effect in any cell."""
        inert = [name for name in self.axes if all(self.params(cell).why_inert(name) for cell in self.cells)]
        return [f"{name}: {self.params(self.cells[0]).why_inert(name)}" for name in inert]


def read_axes(given: Sequence[tuple[str, object]]) -> dict[str, tuple[Any, ...]]:
    axes: dict[str, tuple[Any, ...]] = {}
    for name, values in given:
        option = find_option(name)
        if option.name in axes:
            raise InputError(f"{option.name} is varied twice. Choose two different options.")
        items = values if isinstance(values, list) else _split(str(values), isinstance(option.default, int | float))
        if not 1 <= len(items) <= _MOST_VALUES:
            raise InputError(f"{option.name} has {len(items)} values. Give 1 to {_MOST_VALUES}, such as 0.5, 1, 1.5.")
        axes[option.name] = tuple(dict.fromkeys(map(option.read, items)))
    return axes


def read_seeds(given: object) -> tuple[int, ...]:
    """A list of seeds, or how many to take from 0 on."""
    items = given if isinstance(given, list) else _split(str(given), is_number=True)
    try:
        seeds = [read_int(item) for item in items]
    except ValueError:
        seeds = []
    if len(seeds) == 1 and not isinstance(given, list):
        seeds = list(range(min(seeds[0], MAX_SWEEP_REPLIES + 1)))
    if not seeds or min(seeds) < 0:
        raise InputError(f"The seeds are {quote(given)}. Give how many, such as 3, or a list such as 0, 7.")
    return tuple(dict.fromkeys(map(OPTIONS["random_seed"].read, seeds)))


def _split(typed: str, is_number: bool) -> list[str]:
    """Texts are parted by `|`. Numbers are listed, or are a range such as `0.5 to 1.5 by 0.25`."""
    if not is_number:
        return [part.strip() for part in typed.split("|")] if typed.strip() else []
    number = r"\s*(-?(?:\d+\.?\d*|\.\d+))\s*"
    if found := re.fullmatch(f"{number}to{number}by{number}", typed):
        first, last, step = map(Decimal, found.groups())
        count = int((last - first) / step) + 1 if step else 0
        return [str(first + index * step) for index in range(min(count, _MOST_VALUES + 1))]
    # Beside semicolons or spaces, a comma between two digits is a decimal one.
    has_decimal_commas = re.search(r"\d(;\s*|,?\s+)-?\d", typed) and "." not in typed
    parts = re.split(r",?\s+|;" if has_decimal_commas else r"[\s,;]", typed.strip("[] "))
    return [part for part in parts if part]
