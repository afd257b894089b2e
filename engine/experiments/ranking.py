"""Scores and ranks variants. The statistics count cases, not replies, since one case's seeds are not independent."""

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
CaseScores = Mapping[int, float]
"""The share of good replies for each case, or for each seed if the experiment has only one case."""


@dataclass(frozen=True)
class VariantScore:
    """The results of one tested configuration, and its score: the share of its judged replies that are good."""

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
    def case_scores(self) -> CaseScores:
        verdicts: dict[int, list[bool]] = defaultdict(list)
        for result, verdict in self.judged:
            verdicts[result.place.case if len(self.experiment.cases) > 1 else result.place.seed].append(verdict)
        return {unit: fmean(own) for unit, own in verdicts.items()}

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.score is None else wilson_interval(self.score, len(self.case_scores))

    @property
    def seconds(self) -> float:
        return sum(result.seconds for result in self.results)


class Lead(NamedTuple):
    """A case-by-case comparison of two variants: on how many cases the first did better, and on how many worse."""

    wins: int
    losses: int

    @classmethod
    def of(cls, ours: CaseScores, theirs: CaseScores) -> "Lead":
        gaps = [score - theirs[unit] for unit, score in ours.items() if unit in theirs]
        return cls(sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps))

    @property
    def p_value(self) -> float:
        """The p-value of the exact two-sided sign test, which with one seed is McNemar's test."""
        count = self.wins + self.losses
        return min(1.0, 2 * sum(math.comb(count, fewer) for fewer in range(min(self) + 1)) / (1 << count))

    def is_significant(self, comparisons: int = 1) -> bool:
        """Returns whether `wins` significantly exceed `losses`, Bonferroni-corrected for `comparisons` tests."""
        return self.wins > self.losses and self.p_value * comparisons < SIGNIFICANCE


class Baseline(NamedTuple):
    """The majority baseline: the commonest expected answer, and the scores from giving that answer to every case."""

    answer: str
    case_scores: CaseScores

    @property
    def score(self) -> float:
        return fmean(self.case_scores.values())


@dataclass(frozen=True)
class HeldOut:
    """Three scores on a search's held-out cases: for the starting settings, the winner and the majority baseline."""

    start: VariantScore
    best: VariantScore
    baseline: Baseline | None

    @property
    def over_start(self) -> Lead:
        return Lead.of(self.best.case_scores, self.start.case_scores)

    @property
    def is_real_gain(self) -> bool:
        """Whether the best settings found significantly beat both the starting settings and the majority baseline."""
        # The baseline matters because answering with any label at all beats starting settings that write sentences.
        rivals = [self.start.case_scores, self.baseline.case_scores] if self.baseline else [self.start.case_scores]
        return all(Lead.of(self.best.case_scores, rival).is_significant() for rival in rivals)


def is_good(experiment: Experiment, result: Result) -> bool | None:
    """Returns whether a reply passed the experiment's check (None if unjudged).

    If the experiment has no check, a reply is good if it ends naturally and does not loop.
    """
    return result.passed if experiment.check else result.has_ended and not result.is_looping


def variant_score(run: Run, variant: Variant, cases: Collection[int] | None = None) -> VariantScore:
    return VariantScore(run.experiment, variant, run.results_of(variant, cases))


def variant_scores(run: Run) -> list[VariantScore]:
    """Returns each variant's score, in the experiment's order. For a search, held-out cases are not counted."""
    return [variant_score(run, variant, run.scored_cases) for variant in run.variants]


def ranked(run: Run) -> list[VariantScore]:
    """Returns the variants' scores, best first. Ties keep the experiment's order, and pruned trials come last."""
    scores, pruned = variant_scores(run), run.pruned_keys
    return sorted(scores, key=lambda one: (one.variant.key in pruned, one.score is None, -(one.score or 0)))


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    weight = NormalDist().inv_cdf(1 - SIGNIFICANCE / 2) ** 2 / count
    middle, half = share + weight / 2, math.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return max(0.0, (middle - half) / (1 + weight)), min(1.0, (middle + half) / (1 + weight))


def baseline(experiment: Experiment, cases: Collection[int] | None = None) -> Baseline | None:
    """Returns the majority baseline on these cases, or None without a check and at least two expected answers."""
    check = experiment.check
    numbers = range(len(experiment.cases)) if cases is None else cases
    selected = {number: experiment.cases[number] for number in numbers}
    answers = [case.expected for case in selected.values() if case.expected]
    if not check or len(answers) < 2:
        return None
    commonest = Counter(map(as_label, answers)).most_common(1)[0][0]
    answer, case_scores = next(answer for answer in answers if as_label(answer) == commonest), {}
    for number, case in selected.items():
        with suppress(InputError):
            case_scores[number] = float(check(answer, case))
    return Baseline(answer, case_scores) if case_scores else None


def held_out(run: Run) -> HeldOut | None:
    """Returns the scores on the test cases that a settings search held out, or None unless `run` is a finished one."""
    if not (run.split and run.winner):
        return None
    start, best = (variant_score(run, variant, run.split.held_out) for variant in (run.trials[0].variant, run.winner))
    return HeldOut(start, best, baseline(run.experiment, run.split.held_out))


def confusion(scored: VariantScore) -> dict[str, Counter[str]]:
    """Returns the confusion matrix: counts by expected label, then by answered label ("" for any other reply)."""
    labels = {as_label(label): label for label in scored.experiment.labels}
    table: dict[str, Counter[str]] = {label: Counter() for label in labels.values()}
    for result in scored.results:
        if expected := labels.get(as_label(scored.experiment.cases[result.place.case].expected)):
            table[expected][labels.get(as_label(result.answer)) or labels.get(as_label(result.text), "")] += 1
    return table
