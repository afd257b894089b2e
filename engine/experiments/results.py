"""The result of each reply in an experiment, and the measures, such as loop rate, that summarise many results."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from engine.core.requests.internal_events import TokenScore
from engine.experiments.repeats import has_loop


class ReplyKey(NamedTuple):
    """Identifies one reply of an experiment, by the key of its configuration, its test case's index and its seed."""

    variant: str
    case: int
    seed: int


class Drift(NamedTuple):
    """How a second model's next-token prediction differs from the reference model's, at one token of a reply."""

    text: str
    kl: float  # The KL divergence from the first build to the second.
    agrees: bool  # Whether both builds have the same top token.
    other_text: str  # The second build's top token.


@dataclass(frozen=True)
class Result:
    """One finished reply in an experiment. `text` leaves out the model's thinking.

    The first `start_length` characters of `text` come from the reply_start option. `mean_logprob` uses the model's raw
    probabilities. `earlier` has the model's previous replies in a multi-turn test case. `seconds` is this reply's share
    of the batch's time. Only a small experiment keeps the per-token `scores`.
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
    pairs = (pair for group in by_case.values() for pair in itertools.combinations(group[:16], 2))
    return [len(one ^ other) / len(one | other) for one, other in pairs]


MEASURES: Mapping[str, Measure] = {
    "loop_rate": Measure("Loop rate", ".0%", lambda results: [one.is_looping for one in results]),
    "natural_endings": Measure("Natural endings", ".0%", lambda results: [one.has_ended for one in results]),
    "length": Measure("Length", ".0f", lambda results: [len(one.token_ids) for one in results]),
    "variety": Measure("Variety across seeds", ".0%", _variety),
    "mean_logprob": Measure("Mean log-probability", ".2f", lambda results: [one.mean_logprob for one in results]),
    "check": Measure("Your check", ".0%", lambda results: [one.passed for one in results if one.passed is not None]),
}


def measure_value(name: str, results: Sequence[Result]) -> float | None:
    values = MEASURES[name].values(results)
    return fmean(values) if values else None


def format_measure(name: str, value: float | None) -> str:
    return "–" if value is None else format(value, MEASURES[name].format_spec)
