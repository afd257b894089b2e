"""Renders the replies that different settings gave to one test case, marking where each diverges from the first."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from engine import Progress
from engine.core.requests.internal_events import TokenScore
from engine.core.tokens import common_prefix_length
from engine.experiments.design import Variant
from engine.experiments.results import ReplyKey, Result
from engine.experiments.run import Run
from engine.shipping.near_ties import explain_divergence
from engine.text.tokenizer import Tokenizer
from playground.config.tokens import TokenTextDecoder, token_name
from playground.experiments.viewer import MAX_SIDES, ResultViewer
from playground.web.templates import macros
from playground.wording.findings import describe_build

_html = macros("experiments/side_by_side.html")


@dataclass
class ReplyColumn:
    """One variant's reply in the side-by-side view. `result` is None until the reply is finished."""

    variant: Variant
    build_label: str
    tokenizer: Tokenizer | None
    result: Result | None = None
    progress: Progress | None = None
    text: str = ""
    token_ids: tuple[int, ...] = ()
    scores: Mapping[int, TokenScore] = field(default_factory=dict)
    pieces: Sequence[str] = ()
    divergence: int | None = None  # The index of the first token that differs from the replies it is compared with.
    explanation: str = ""

    @property
    def segments(self) -> tuple[str, ...]:
        """The reply split into (before, first token that differs from the other replies, after), or else (text,)."""
        if self.divergence is None:
            return (self.text,)
        start, end = (len("".join(self.pieces[:length])) for length in (self.divergence, self.divergence + 1))
        return self.text[:start], self.text[start:end], self.text[end:]

    @property
    def candidates(self) -> list[tuple[str, float, bool]]:
        """The top tokens where this reply parts from a shared beginning, as (HTML label, probability, was sampled)."""
        if not self.divergence or not self.tokenizer or not (score := self.scores.get(self.divergence)):
            return []
        logprobs = dict(score.top_logprobs) | {score.token_id: score.logprob}
        return [(token_name(one, self.tokenizer), math.exp(logprobs[one]), one == score.token_id) for one in logprobs]


def side_by_side(viewer: ResultViewer, run: Run) -> str:
    experiment = run.experiment
    case = viewer.picked_index("case", len(experiment.cases))
    seed = viewer.picked_index("seed", len(experiment.seeds))
    variants = viewer.shown_variants(run, MAX_SIDES)
    sides = [_column(viewer, run, variant, case, experiment.seeds[seed]) for variant in variants]
    first, *others = sides
    for side in others:
        side.divergence = _divergence(first, side)
        if side.divergence is not None:
            side.explanation = _explanation(run, first, side, side.divergence)
        elif side.result and first.result and side.result.text == first.result.text:
            side.explanation = "This reply is the same as the first."
    first.divergence = min((side.divergence for side in others if side.divergence is not None), default=None)
    columns = [(run.variants.index(side.variant), side) for side in sides]
    return str(_html.sides(experiment, case, seed, columns, len(run.variants) - len(sides)))


def _column(viewer: ResultViewer, run: Run, variant: Variant, case: int, seed: int) -> ReplyColumn:
    key = ReplyKey(variant.key, case, seed)
    build, unfinished, result = run.build_of(variant), run.streaming.get(key), run.results.get(key)
    file = Path(build.tokenizer_file) if build else None
    tokenizer = viewer.backend.logit_cache.tokenizer(file) if file and file.is_file() else None
    side = ReplyColumn(variant, describe_build(build) if build else "", tokenizer, result)
    if reply := result or unfinished:
        side.text, side.token_ids, side.scores = reply.text, reply.token_ids, reply.scores
        side.pieces = TokenTextDecoder(side.tokenizer).decode(side.token_ids) if side.tokenizer else ()
        # Replies may diverge inside a thought or a marker, which a result's text leaves out, so show the full text.
        full_text = "".join(side.pieces)
        if result and full_text and not (side.text and full_text.startswith(side.text)):
            side.text = full_text
    side.progress = unfinished.progress if unfinished and not result else None
    return side


def _divergence(first: ReplyColumn, other: ReplyColumn) -> int | None:
    """Returns the index of the first token at which two replies differ, if any. Compares text, as ids vary by model."""
    if not all(side.tokenizer and (side.pieces or side.result) for side in (first, other)):
        return None
    common = common_prefix_length(first.pieces, other.pieces)
    shorter = min(first, other, key=lambda side: len(side.pieces))
    may_still_match = common == len(shorter.pieces) and not shorter.result
    return None if first.pieces == other.pieces or may_still_match else common


def _explanation(run: Run, first: ReplyColumn, side: ReplyColumn, position: int) -> str:
    """Explains why two models, precisions or providers chose different tokens. Returns "" if their settings differ."""
    has_same_settings = run.experiment.params(first.variant) == run.experiment.params(side.variant)
    scores = first.scores.get(position), side.scores.get(position)
    is_comparable = has_same_settings and first.token_ids[:position] == side.token_ids[:position]
    return explain_divergence(scores[0], scores[1]) if is_comparable and scores[0] and scores[1] else ""
