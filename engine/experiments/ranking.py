"""How well each variant did, and how sure that is. The case is the unit, since its seeds are not independent."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist, fmean
from typing import NamedTuple

from engine.core.errors import InputError
from engine.experiments.checks import as_label
from engine.experiments.design import Experiment, Variant
from engine.experiments.results import Result
from engine.experiments.run import Run

SIGNIFICANCE = 0.05
Marks = Mapping[int, float]
"""The share of good replies to each case, or to each seed where there is only one case."""


@dataclass(frozen=True)
class VariantScore:
    """A reply is good if it passes the check, or with no check if it ends by itself and does not loop."""

    experiment: Experiment
    variant: Variant
    results: Sequence[Result]

    @cached_property
    def judged(self) -> list[tuple[Result, bool]]:
        verdicts = ((result, is_good(self.experiment, result)) for result in self.results)
        return [(result, verdict) for result, verdict in verdicts if verdict is not None]

    @property
    def passed(self) -> int:
        return sum(verdict for _, verdict in self.judged)

    @property
    def total(self) -> int:
        return len(self.judged)

    @property
    def score(self) -> float | None:
        return self.passed / self.total if self.total else None

    @cached_property
    def marks(self) -> Marks:
        verdicts: dict[int, list[bool]] = defaultdict(list)
        for result, verdict in self.judged:
            verdicts[result.place.case if self.experiment.cases[1:] else result.place.seed].append(verdict)
        return {unit: fmean(own) for unit, own in verdicts.items()}

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.score is None else wilson_interval(self.score, len(self.marks))

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)


class Lead(NamedTuple):
    """On how many cases one side did better than the other, and on how many worse."""

    wins: int
    losses: int

    @classmethod
    def of(cls, ours: Marks, theirs: Marks) -> "Lead":
        gaps = [mark - theirs[unit] for unit, mark in ours.items() if unit in theirs]
        return cls(sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps))

    @property
    def p_value(self) -> float:
        """Of the exact two-sided sign test, which for one seed is McNemar's."""
        count = self.wins + self.losses
        return min(1.0, 2 * sum(math.comb(count, fewer) for fewer in range(min(self) + 1)) / (1 << count))

    def is_real(self, comparisons: int = 1) -> bool:
        """The best of many was picked for its luck too, so each further comparison raises the bar."""
        return self.wins > self.losses and self.p_value * comparisons < SIGNIFICANCE


class Baseline(NamedTuple):
    """What always giving the commonest expected answer would get."""

    answer: str
    marks: Marks

    @property
    def score(self) -> float:
        return fmean(self.marks.values())


@dataclass(frozen=True)
class HeldOut:
    """A search's winner and its start, on the cases that it never saw."""

    start: VariantScore
    best: VariantScore
    baseline: Baseline | None

    @property
    def over_start(self) -> Lead:
        return Lead.of(self.best.marks, self.start.marks)

    @property
    def over_baseline(self) -> Lead | None:
        return Lead.of(self.best.marks, self.baseline.marks) if self.baseline else None

    @property
    def is_real_gain(self) -> bool:
        """Merely answering with some label beats a start that writes sentences, and has learned nothing."""
        return all(lead.is_real() for lead in (self.over_start, self.over_baseline) if lead is not None)


def is_good(experiment: Experiment, result: Result) -> bool | None:
    return result.passed if experiment.check else result.has_ended and not result.is_looping


def standing(run: Run, variant: Variant, cases: Collection[int] | None = None) -> VariantScore:
    return VariantScore(run.experiment, variant, run.results_of(variant, cases))


def standings(run: Run) -> list[VariantScore]:
    """In the experiment's own order. A search's are on the cases that it was scored on."""
    return [standing(run, variant, run.scored_cases) for variant in run.variants]


def ranked(run: Run) -> list[VariantScore]:
    """The best first, and the earlier of two equals. Trials that were stopped early come last."""
    pruned = {trial.variant.key for trial in run.trials if trial.is_pruned}
    return sorted(standings(run), key=lambda one: (one.variant.key in pruned, one.score is None, -(one.score or 0)))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    weight = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2) ** 2 / count
    middle, half = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(0.0, (middle - half) / (1 + weight)), min(1.0, (middle + half) / (1 + weight))


def baseline(experiment: Experiment, cases: Collection[int] | None = None) -> Baseline | None:
    check, numbers = experiment.check, range(len(experiment.cases)) if cases is None else cases
    own = {number: experiment.cases[number] for number in numbers}
    answers = [case.expected for case in own.values() if case.expected]
    if not check or not answers[1:]:
        return None
    commonest = Counter(map(as_label, answers)).most_common(1)[0][0]
    answer, marks = next(answer for answer in answers if as_label(answer) == commonest), {}
    for number, case in own.items():
        with suppress(InputError):
            marks[number] = float(check(answer, case))
    return Baseline(answer, marks) if marks else None


def held_out(run: Run) -> HeldOut | None:
    if not (run.split and run.winner):
        return None
    start, best = (standing(run, variant, run.split.held_out) for variant in (run.trials[0].variant, run.winner))
    return HeldOut(start, best, baseline(run.experiment, run.split.held_out))


def confusion(one: VariantScore) -> dict[str, Counter[str]]:
    """For each expected label, how often each was answered. Anything that is no label counts under ""."""
    labels = {as_label(label): label for label in one.experiment.labels}
    table: dict[str, Counter[str]] = {label: Counter() for label in labels.values()}
    for result in one.results:
        if expected := labels.get(as_label(one.experiment.cases[result.place.case].expected)):
            table[expected][labels.get(as_label(result.answer)) or labels.get(as_label(result.text), "")] += 1
    return table
