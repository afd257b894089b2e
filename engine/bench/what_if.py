"""What other params would make of a reply, from its kept logits. It runs the same TokenSequence as the worker does."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from engine.core.requests.events import FinishReason
from engine.core.tokens import Logits
from engine.generation.sequence import TokenSequence
from engine.sampling.cutoffs import best, softmax
from engine.sampling.distribution import Cuts, make_distribution
from engine.sampling.draw import draw

_LIKELIEST_SHOWN = 8


@dataclass(frozen=True)
class Prediction:
    """The first `position` tokens stay. There the reply is `same` to its end, takes the `other` token `token_id`,
    `ends` sooner, `goes on` past its old end, or is `unknown` for want of logits."""

    outcome: Literal["same", "other", "ends", "goes on", "unknown"]
    position: int
    token_id: int | None = None
    reason: FinishReason | None = None


@dataclass(frozen=True)
class Candidate:
    token_id: int
    raw: float
    final: float
    cut_by: str | None


@dataclass(frozen=True)
class Choice:
    """One position. `survivors`, `mass_removed` and `end_probability` are over the whole vocabulary."""

    candidates: tuple[Candidate, ...]
    drawn: int
    survivors: int
    vocabulary: int
    mass_removed: float
    end_probability: float


def predict(
    row: TokenSequence, tokens: Sequence[int], logits: Iterable[Logits | None], forced: Collection[int] = ()
) -> Prediction:
    """`row` is new. `tokens` include any end token, and those at `forced` positions were picked by hand."""
    for position, (token_id, kept) in enumerate(zip(tokens, logits, strict=False)):
        if reason := row.reason_to_end():
            return Prediction("ends", position, reason=reason)
        if position not in forced:
            if kept is None:
                return Prediction("unknown", position)
            drawn = row.draw(kept)
            if drawn != token_id:
                return Prediction("other", position, drawn)
        row.take([token_id])
    return Prediction("same" if row.reason_to_end() else "goes on", len(tokens))


def choice_at(row: TokenSequence, before: Sequence[int], logits: Logits, written: int) -> Choice:
    """The likeliest tokens, and with them the one that was `written` and the one that would be drawn now."""
    history, cuts = row.sampler.history(before), Cuts()
    distribution = make_distribution(logits, history, row.params, cuts)
    drawn = draw(distribution, row.seed, len(history.ids))
    raw, final = softmax(logits.astype(np.float64)), np.zeros(len(logits))
    final[distribution.ids] = distribution.probabilities
    favourites = [token_id for token_id in best(final, 3).tolist() if final[token_id]]
    shown = list(dict.fromkeys([written, drawn, *favourites, *best(raw, _LIKELIEST_SHOWN).tolist()]))[:_LIKELIEST_SHOWN]
    candidates = [
        Candidate(
            token_id, raw[token_id], final[token_id], next((name for name in cuts if token_id in cuts[name]), None)
        )
        for token_id in sorted(shown, key=lambda token_id: -raw[token_id])
    ]
    end_probability = sum(raw[end_id] for end_id in set(history.end_ids) if end_id < len(raw))
    removed = max(0.0, 1 - raw[distribution.ids].sum())
    return Choice(tuple(candidates), drawn, len(distribution.ids), len(raw), removed, end_probability)
