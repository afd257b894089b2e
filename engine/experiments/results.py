"""The result of each reply in an experiment, and the measures, such as loop rate, that summarise many results."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.core.requests.internal_events import TokenScore
from engine.evaluation.checks.verdict import Part
from engine.experiments.repeats import has_loop

_MAX_SEEDS_COMPARED = 16


class ReplyKey(NamedTuple):
    """Identifies one reply of an experiment, by the key of its configuration, its test case's index and its seed."""

    variant: str
    case: int
    seed: int


class Drift(NamedTuple):
    """How a second model's next-token prediction differs from the reference model's, at one token of a reply."""

    text: str
    kl: float  # The KL divergence from the first build to the second.
    agrees: bool  # Whether both builds would choose the same token, under the request's constraints and penalties.
    other_text: str  # The token that the second build would choose.


@dataclass(frozen=True)
class Result:
    """One finished reply in an experiment. `text` leaves out the model's thinking.

    The first `start_length` characters of `text` come from the reply_start option. `mean_logprob` uses the model's raw
    probabilities. `earlier` has the model's previous replies in a multi-turn test case. `seconds` is this reply's share
    of the batch's time. Only a small experiment keeps the per-token `scores`. `passed`, `reason` and `parts` are the
    checks' verdict, and `overruled` is the user's, if any.
    """

    place: ReplyKey  # Saved journals use this field's name.
    text: str
    token_ids: tuple[int, ...]
    finish_reason: str
    mean_logprob: float = 0.0
    passed: bool | None = None
    seconds: float = 0.0
    start_length: int = 0
    earlier: tuple[str, ...] = ()
    scores: Mapping[int, TokenScore] = field(default_factory=dict)
    drifts: tuple[Drift, ...] = ()
    reason: str = ""
    parts: tuple[Part, ...] = ()
    overruled: bool | None = None
    probability: float | None = None  # With the option `labels`: that of the reply's label.
    prompt_tokens: int = 0  # 0 if a saved result does not say.

    @property
    def is_right(self) -> bool | None:
        """The verdict that counts, or None if the reply is not rated."""
        return self.passed if self.overruled is None else self.overruled

    @property
    def answer(self) -> str:
        """The text that the model generated, without the opening that the reply_start option supplied."""
        return self.text[self.start_length :]

    @property
    def has_ended(self) -> bool:
        return self.finish_reason in ("eos", "stop")

    @cached_property
    def is_looping(self) -> bool:
        return has_loop(self.token_ids)


class Measure(NamedTuple):
    """A statistic of an experiment's replies, such as loop rate: the mean of the numbers that `values` returns."""

    label: str
    format_spec: str
    values: Callable[[Sequence[Result]], list[float]]


def _variety(results: Sequence[Result]) -> list[float]:
    """Returns the Jaccard distance between the token bigrams of each pair of replies to the same case."""
    by_case: dict[int, list[set[tuple[int, int]]]] = {}
    for result in results:
        by_case.setdefault(result.place.case, []).append(set(itertools.pairwise((-1, *result.token_ids, -1))))
    pairs = (pair for group in by_case.values() for pair in itertools.combinations(group[:_MAX_SEEDS_COMPARED], 2))
    return [len(one ^ other) / len(one | other) for one, other in pairs]


MEASURES: Mapping[str, Measure] = {
    "loop_rate": Measure("Loop rate", ".0%", lambda results: [one.is_looping for one in results]),
    "natural_endings": Measure("Natural endings", ".0%", lambda results: [one.has_ended for one in results]),
    "length": Measure("Length", ".0f", lambda results: [len(one.token_ids) for one in results]),
    "variety": Measure("Variety across seeds", ".0%", _variety),
    "mean_logprob": Measure("Mean log-probability", ".2f", lambda results: [one.mean_logprob for one in results]),
}


def measure_value(name: str, results: Sequence[Result]) -> float | None:
    values = MEASURES[name].values(results)
    return fmean(values) if values else None


def format_measure(name: str, value: float | None) -> str:
    return "–" if value is None else format(value, MEASURES[name].format_spec)


@dataclass(frozen=True, eq=False)
class Grid:
    """Numbers about one variant's replies, with a row for each case. A cell without a number holds NaN."""

    cells: NDArray[np.float64]

    @cached_property
    def is_known(self) -> NDArray[np.bool_]:
        return ~np.isnan(self.cells)

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.is_known))

    @cached_property
    def total(self) -> float:
        return float(self.cells.sum(where=self.is_known))

    @cached_property
    def mean(self) -> float | None:
        return math.fsum(self.cells[self.is_known].data) / self.count if self.count else None


@dataclass
class _Statistic:
    """The cells of one statistic, which cover the first `seen` results, and the Grids copied from them, by cases."""

    cells: NDArray[np.float64]
    seen: int = 0
    grids: dict[tuple[int, ...] | None, Grid] = field(default_factory=dict)


class ResultTable:
    """One variant's results, as a Grid for each statistic. One thread adds results while others ask for Grids.

    A statistic reads each result only once, so asking for it again and again stays quick however many results there
    are. A Grid never changes once it is returned. If `cases` is given, the rows of all other cases are empty.
    """

    def __init__(self, case_count: int, seeds: Mapping[int, int]) -> None:
        self._case_count, self._seeds = case_count, seeds  # `seeds` gives each seed's column.
        self._results: list[Result] = []
        self._statistics: dict[str, _Statistic] = {}
        self._compared: dict[int, dict[int, Result]] = {}  # The results that variety compares, by case and column.
        self._lock = threading.Lock()

    def add(self, result: Result) -> None:
        """Adds a result, which replaces any earlier one for its case and seed. Ignores one that has no cell."""
        if 0 <= result.place.case < self._case_count and result.place.seed in self._seeds:
            self._results.append(result)

    def grid(self, name: str, value: Callable[[Result], float | None], cases: tuple[int, ...] | None = None) -> Grid:
        """Returns `value` of each result, with a column for each seed. A `name` must always have the same `value`."""

        def fill(cells: NDArray[np.float64], results: Sequence[Result]) -> None:
            for result in results:
                cells[result.place.case, self._seeds[result.place.seed]] = value(result)  # None is stored as NaN.

        return self._updated(name, len(self._seeds), fill, cases)

    def seconds(self, cases: tuple[int, ...] | None = None) -> Grid:
        """Returns each reply's time. Every result has one, so this Grid also says which replies are done."""
        return self.grid("seconds", lambda result: result.seconds, cases)

    def verdicts(self, cases: tuple[int, ...] | None = None) -> Grid:
        return self.grid("verdicts", lambda result: result.is_right, cases)

    def measure(self, name: str, cases: tuple[int, ...] | None = None) -> float | None:
        """Returns what `measure_value` gives for these cases' results."""
        if name == "variety":
            pairs = math.comb(min(len(self._seeds), _MAX_SEEDS_COMPARED), 2)
            return self._updated(name, pairs, self._fill_variety, cases).mean if pairs else None
        return self.grid(name, lambda result: MEASURES[name].values([result])[0], cases).mean

    def _fill_variety(self, cells: NDArray[np.float64], results: Sequence[Result]) -> None:
        for result in results:
            compared = self._compared.setdefault(result.place.case, {})
            compared[self._seeds[result.place.seed]] = result
            if len(compared) > _MAX_SEEDS_COMPARED:
                del compared[max(compared)]
        for case in {result.place.case for result in results}:
            distances = _variety(list(self._compared[case].values()))
            cells[case, : len(distances)] = distances

    def _updated(
        self,
        name: str,
        width: int,
        fill: Callable[[NDArray[np.float64], Sequence[Result]], None],
        cases: tuple[int, ...] | None,
    ) -> Grid:
        """Returns a statistic's Grid, after `fill` has entered the results that were added since the last call."""
        with self._lock:
            if not (statistic := self._statistics.get(name)):
                statistic = self._statistics[name] = _Statistic(np.full((self._case_count, width), np.nan))
            if new := self._results[statistic.seen :]:
                fill(statistic.cells, new)
                statistic.seen, statistic.grids = statistic.seen + len(new), {}
            if not (grid := statistic.grids.get(cases)):
                rows = slice(None) if cases is None else np.array(cases, np.intp)
                cells = np.full_like(statistic.cells, np.nan)
                cells[rows] = statistic.cells[rows]
                grid = statistic.grids[cases] = Grid(cells)
            return grid
