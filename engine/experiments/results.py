"""An experiment's replies, and what can be measured on them without a check."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from types import MappingProxyType
from typing import NamedTuple

from engine.core.requests.internal_events import TokenScore
from engine.experiments.repeats import loops


class ReplyKey(NamedTuple):
    """`variant` is a key, and `case` an index."""

    variant: str
    case: int
    seed: int


class Drift(NamedTuple):
    """At one token of the first build's reply: the KL from it to the second, and the second's likeliest token."""

    text: str
    kl: float
    agrees: bool
    other_text: str


@dataclass(frozen=True)
class Result:
    """`text` leaves out any thought, and its first `start_length` characters were given.

    `mean_logprob` is by the model's raw probabilities. `earlier` has the replies before the last follow-up, and
    `seconds` its share of the time. Only a small experiment keeps `scores`.
    """

    place: ReplyKey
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
        """What the model wrote itself."""
        return self.text[self.start_length :]

    @property
    def has_ended(self) -> bool:
        return self.finish_reason in ("eos", "stop")

    @cached_property
    def is_looping(self) -> bool:
        return loops(self.token_ids)


class Measure(NamedTuple):
    label: str
    form: str
    values: Callable[[Sequence[Result]], list[float]]


def _variety(results: Sequence[Result]) -> list[float]:
    """For each two seeds of a prompt, the share of their token pairs that only one of them has."""
    by_prompt: dict[int, list[set[tuple[int, int]]]] = {}
    for result in results:
        by_prompt.setdefault(result.place.case, []).append(set(itertools.pairwise((-1, *result.token_ids, -1))))
    couples = (couple for group in by_prompt.values() for couple in itertools.combinations(group[:16], 2))
    return [len(one ^ other) / len(one | other) for one, other in couples]


SCORES: Mapping[str, Measure] = MappingProxyType(
    {
        "loop_rate": Measure("Loop rate", ".0%", lambda results: [item.is_looping for item in results]),
        "natural_endings": Measure("Natural endings", ".0%", lambda results: [item.has_ended for item in results]),
        "length": Measure("Length", ".0f", lambda results: [len(item.token_ids) for item in results]),
        "variety": Measure("Variety across seeds", ".0%", _variety),
        "mean_logprob": Measure("Mean log-probability", ".2f", lambda results: [item.mean_logprob for item in results]),
        "check": Measure(
            "Your check", ".0%", lambda results: [item.passed for item in results if item.passed is not None]
        ),
    }
)


def score(name: str, results: Sequence[Result]) -> float | None:
    values = SCORES[name].values(results)
    return fmean(values) if values else None


def show_score(name: str, value: float | None) -> str:
    return "–" if value is None else format(value, SCORES[name].form)
