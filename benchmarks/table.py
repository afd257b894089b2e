"""Times interleaved runs, and formats their results as rows of the benchmark table."""

import time
from collections.abc import Callable, Sequence
from statistics import median, quantiles
from typing import NamedTuple, TypeVar

T = TypeVar("T")
_NOISE = 0.05
# A program's threads spin for a moment after its work, and would take the cores from the next side.
_SETTLING_SECONDS = 0.15


class Row(NamedTuple):
    """One row of the table: what was measured, our figure, the peer's figure, and how the two compare."""

    work: str
    ours: str
    peer: str = ""
    result: str = ""


def seconds(work: Callable[[], object]) -> float:
    """Calls `work` and returns how long it took."""
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def interleaved(rounds: int, *sides: Callable[[], T], warm_up: bool = True) -> list[list[T]]:
    """Calls each side once per round, after an optional warm-up round, and returns each side's results.

    The order is reversed every round, so that drift in the machine's speed affects all sides alike.
    """
    results: list[list[T]] = [[] for _ in sides]
    discarded, indices = 1 if warm_up else 0, range(len(sides))
    for number in range(discarded + rounds):
        for index in indices if number % 2 else reversed(indices):
            time.sleep(_SETTLING_SECONDS)
            results[index].append(sides[index]())
    return [side_results[discarded:] for side_results in results]


def median_and_range(values: Sequence[float]) -> str:
    digits = 0 if median(values) >= 100 else 1 if median(values) >= 10 else 2
    text = f"{median(values):,.{digits}f}"
    return f"{text} ({min(values):,.{digits}f} to {max(values):,.{digits}f})" if len(values) > 1 else text


def comparison(
    work: str, ours: Sequence[float], peer: str, theirs: Sequence[float], *, less_is_better: bool = False
) -> Row:
    """Returns a row that compares our figures with a peer's by the median ratio per round. Above 1 is in our favour."""
    ratios = [other / mine if less_is_better else mine / other for mine, other in zip(ours, theirs, strict=True)]
    low, ratio, high = quantiles(ratios, method="inclusive") if len(ratios) > 1 else ratios * 3
    is_level = low <= 1 <= high or abs(ratio - 1) < _NOISE
    return Row(
        work,
        median_and_range(ours),
        f"{peer}: {median_and_range(theirs)}",
        f"level ({ratio:.2f}x)" if is_level else f"{ratio:.2f}x",
    )


def as_markdown(row: Sequence[str]) -> str:
    return f"| {' | '.join(row)} |"
