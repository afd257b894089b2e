"""Picks a few values across an option's slider, whose replies can then be compared side by side."""

from collections.abc import Sequence
from typing import Any

from engine.bench.stability import slider_steps
from engine.core.options.option import Option
from engine.core.options.table import OPTIONS

_VALUES = 5
# These sliders change how many replies there are, or how one is flagged, but not what a reply says.
_LEAVE_THE_TEXT = ("num_samples", "num_return_sequences", "label_threshold")


def has_strip(name: str) -> bool:
    option = OPTIONS[name]
    return bool(option.slider) and option.group != "Length" and name not in _LEAVE_THE_TEXT


def spread(option: Option[Any], current: float) -> list[float]:
    """Returns evenly spaced values over an option's useful range. `current` takes the place of the nearest one."""
    assert option.slider
    # The automatic search avoids high temperatures, but the eye needs to see where the text falls apart.
    searched = option.searchable.range if option.searchable and option.name != "temperature" else None
    low, high, _ = searched or option.slider
    return _between(option, min(low, current), max(high, current), current)


def finer(option: Option[Any], values: Sequence[float], current: float) -> list[float]:
    """Returns values that lie closer around `current` than its neighbours in `values` do."""
    low = max((value for value in values if value < current), default=current)
    high = min((value for value in values if value > current), default=current)
    return _between(option, low, high, current)


def _between(option: Option[Any], low: float, high: float, current: float) -> list[float]:
    steps = sorted({low, high, *(step for step in slider_steps(option) if low <= step <= high)})
    targets = [low + index * (high - low) / (_VALUES - 1) for index in range(_VALUES)]
    values = {_nearest(steps, target) for target in targets}
    if current not in values and len(values) == _VALUES:
        values.remove(_nearest(sorted(values)[1:-1], current))
    return sorted(map(type(option.default), {*values, current}))


def _nearest(values: Sequence[float], target: float) -> float:
    return min(values, key=lambda value: abs(value - target))
