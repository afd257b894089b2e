"""The replies to one case side by side, each marked where it leaves the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine import Progress
from engine.core.requests.internal_events import TokenScore
from engine.core.tokens import common_length
from engine.experiments.design import Variant
from engine.experiments.ranking import is_good
from engine.experiments.results import ReplyKey, Result
from engine.experiments.run import Build, Run
from engine.shipping.near_ties import explain_split
from engine.text.tokenizer import Tokenizer
from playground.config.tokens import Pieces, token_name
from playground.experiments.viewing import MOST_SIDES, Viewing
from playground.web.templates import macros
from playground.wording.findings import describe_build

_html = macros("experiments/sides.html")


@dataclass
class Side:
    """It has no `result` while it grows. `split` is the first token that differs, and `odds` are those there."""

    variant: Variant
    build: Build | None
    tokenizer: Tokenizer | None
    result: Result | None = None
    progress: Progress | None = None
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: Mapping[int, TokenScore] = field(default_factory=dict)
    pieces: Sequence[str] = ()
    split: int | None = None
    remark: str = ""

    @property
    def where(self) -> str:
        return describe_build(self.build) if self.build else ""

    @property
    def cut(self) -> tuple[str, ...]:
        """Its text before the token at `split`, that token, and the rest."""
        if self.split is None:
            return (self.text,)
        start, end = (len("".join(self.pieces[:length])) for length in (self.split, self.split + 1))
        return self.text[:start], self.text[start:end], self.text[end:]

    @property
    def odds(self) -> list[tuple[str, float, bool]]:
        """A name, a chance, and whether it was taken."""
        if self.split is None or not self.tokenizer or not (score := self.scores.get(self.split)):
            return []
        logprobs = dict(score.top_logprobs) | {score.token_id: score.logprob}
        return [(token_name(one, self.tokenizer), math.exp(logprobs[one]), one == score.token_id) for one in logprobs]


def side_by_side(viewing: Viewing, run: Run) -> str:
    experiment = run.experiment
    case, seed = viewing.number("case", len(experiment.cases)), viewing.number("seed", len(experiment.seeds))
    variants = viewing.leading(run, MOST_SIDES)
    first, *others = sides = [
        _side(viewing, run, one, ReplyKey(one.key, case, experiment.seeds[seed])) for one in variants
    ]
    for side in others:
        side.split = _split(first, side)
        if side.split is not None:
            side.remark = _explanation(run, first, side, side.split)
        elif side.result and first.result:
            side.remark = "The same as the first."
    first.split = min((side.split for side in others if side.split is not None), default=None)
    columns = [
        (run.variants.index(side.variant), side, side.result and is_good(experiment, side.result)) for side in sides
    ]
    return str(_html.sides(experiment, case, seed, columns, len(run.variants) - len(sides)))


def _side(viewing: Viewing, run: Run, variant: Variant, place: ReplyKey) -> Side:
    build, growing, result = run.build_of(variant), run.growing.get(place), run.results.get(place)
    file = Path(build.tokenizer_file) if build else None
    side = Side(variant, build, viewing.backend.kept.tokenizer(file) if file and file.is_file() else None, result)
    if reply := result or growing:
        side.text, side.token_ids, side.scores = reply.text, reply.token_ids, reply.scores
        side.pieces = Pieces(side.tokenizer).of(side.token_ids) if side.tokenizer else ()
        # A result's text has no thought and no markers, and replies may part within those.
        written = "".join(side.pieces)
        side.text = written if result and written and not (side.text and written.startswith(side.text)) else side.text
    side.progress = growing.progress if growing and not result else None
    return side


def _split(first: Side, other: Side) -> int | None:
    """By the tokens' text, since two models may have other ids."""
    if (
        not (first.pieces or first.result)
        or not (other.pieces or other.result)
        or not (first.tokenizer and other.tokenizer)
    ):
        return None
    common, shorter = common_length(first.pieces, other.pieces), min(first, other, key=lambda side: len(side.pieces))
    is_open = common == len(shorter.pieces) and not shorter.result
    return None if first.pieces == other.pieces or is_open else common


def _explanation(run: Run, first: Side, side: Side, split: int) -> str:
    """For two builds under the same settings."""
    has_same_settings = run.experiment.params(first.variant) == run.experiment.params(side.variant)
    scores = first.scores.get(split), side.scores.get(split)
    is_comparable = has_same_settings and first.token_ids[:split] == side.token_ids[:split]
    return explain_split(scores[0], scores[1]) if is_comparable and scores[0] and scores[1] else ""
