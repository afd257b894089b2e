"""Interleaved runs, and the table's rows."""

from collections.abc import Callable, Sequence
from statistics import median, quantiles
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_NOISE = 0.05


class Row(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    result: str = ""


def interleaved(rounds: int, *sides: Callable[[], T], warm_up: bool = True) -> list[list[T]]:
    """Each side's results. The order is reversed every round, so that a drift in the machine's speed hits all alike."""
    results: list[list[T]] = [[] for _ in sides]
    for number in range(rounds + warm_up):
        for index in range(len(sides))[:: 1 if number % 2 else -1]:
            results[index].append(sides[index]())
    return [own[warm_up:] for own in results]


def spread(values: Sequence[float]) -> str:
    """The median, and the range."""
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    text = f"{median(values):,.{digits}f}"
    return f"{text} ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if values[1:] else text


def duel(work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], *, less_is_better: bool = False) -> Row:
    """The result is the median of the rounds' ratios, with above 1 in our favour."""
    ratios = [other / mine if less_is_better else mine / other for mine, other in zip(ours, theirs, strict=True)]
    low, ratio, high = quantiles(ratios, method="inclusive") if ratios[1:] else ratios * 3
    is_level = low <= 1 <= high or abs(ratio - 1) < _NOISE
    return Row(
        work, spread(ours), f"{peer}: {spread(theirs)}", f"level ({ratio:.2f}x)" if is_level else f"{ratio:.2f}x"
    )


def as_markdown(row: Sequence[str]) -> str:
    return f"| {' | '.join(row)} |"
