"""Finds the range of an option's slider over which a reply stays the same."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from engine.core.options.option import Option

# A slider with at most this many steps is searched step by step. A longer slider is bisected.
_FEW_STEPS = 50


@dataclass(frozen=True)
class StableRange:
    """The values of a generation option such as temperature, from `low` to `high`, that all give the same reply."""

    low: float
    high: float
    # Whether 0 gives the same reply too, for an option where 0 means off and acts like a very high value.
    when_off: bool = False


def stable_range(option: Option[Any], anchors: Iterable[float], is_same: Callable[[Any], bool]) -> StableRange | None:
    """Returns the range of slider values that keep the reply the same, around the first of `anchors` that does."""
    anchor = next(filter(is_same, dict.fromkeys(anchors)), None)
    if anchor is None:
        return None
    steps = sorted({*slider_steps(option), anchor}, key=lambda value: (option.is_off_at_zero and not value, value))
    at, tries_all = steps.index(anchor), len(steps) <= _FEW_STEPS + 1
    below, above = (_count_same(side, is_same, tries_all) for side in (steps[:at][::-1], steps[at + 1 :]))
    same = steps[at - below : at + above + 1]
    if option.is_off_at_zero and not same[-1] and len(same) > 1:
        return StableRange(same[0], same[-2], when_off=True)
    return StableRange(same[0], same[-1])


def slider_steps(option: Option[Any]) -> list[float]:
    assert option.slider
    low, high, step = option.slider
    return [round(low + index * step, 6) for index in range(round((high - low) / step) + 1)]


def _count_same(outwards: Sequence[float], is_same: Callable[[Any], bool], tries_all: bool) -> int:
    """Returns how many option values at the start of `outwards` pass `is_same`, that is, leave the reply unchanged."""
    if tries_all:
        return next((index for index, value in enumerate(outwards) if not is_same(value)), len(outwards))
    if not outwards or is_same(outwards[-1]):
        return len(outwards)
    return bisect_left(outwards, True, hi=len(outwards) - 1, key=lambda value: not is_same(value))
