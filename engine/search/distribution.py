"""The one function from logits and params to the tokens that can be drawn."""

from dataclasses import dataclass

import numpy as np

from engine.options import greedy_cause
from engine.params import GeneratorParams
from engine.search import cutoffs, penalties
from engine.search.cutoffs import Scores
from engine.search.penalties import History, Ids, Logits

# onnxruntime-genai's order, with temperature between the two. A stage is named after its option.
PENALTIES = (penalties.min_length, penalties.repetition_penalty, penalties.no_repeat_ngram_size)
CUTOFFS = (cutoffs.top_k, cutoffs.top_p, cutoffs.min_p)
# Colder than this is greedy in all but name, and would overflow.
_COLDEST = 1e-30


@dataclass(frozen=True)
class Distribution:
    """The surviving tokens and their scores: log-probabilities plus a constant."""

    ids: Ids
    scores: Scores

    @property
    def probabilities(self) -> Scores:
        return cutoffs.softmax(self.scores)


def make_distribution(
    logits: Logits, history: History, params: GeneratorParams, cuts: dict[str, Ids] | None = None
) -> Distribution:
    """If `cuts` is given, it receives the ids that each stage removed, under the name of the stage's option."""
    logits = logits.copy()
    for penalty in PENALTIES:
        alive = logits > -np.inf if cuts is not None else None
        penalty(logits, history, params)
        if cuts is not None:
            cuts[penalty.__name__] = np.flatnonzero(alive & (logits == -np.inf))

    if cause := greedy_cause(params):
        best = np.array([logits.argmax()])
        if cuts is not None:
            cuts[cause] = np.setdiff1d(np.flatnonzero(logits > -np.inf), best, assume_unique=True)
        return Distribution(best, np.zeros(1))

    ids = np.flatnonzero(logits > -np.inf)
    scores = (logits[ids].astype(np.float64) - float(logits.max())) / max(params.temperature, _COLDEST)
    for cutoff in CUTOFFS:
        kept = cutoff(scores, params)
        if kept is not None:
            if cuts is not None:
                cuts[cutoff.__name__] = np.delete(ids, kept)
            ids, scores = ids[kept], scores[kept]
    return Distribution(ids, scores)
