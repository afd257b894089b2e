"""Applies the penalties, cutoffs and temperature to logits, giving the distribution that a token is drawn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from engine.core.options.inertness import greedy_cause
from engine.core.options.params import GeneratorParams
from engine.core.tokens import Ids, Logits
from engine.sampling import cutoffs, penalties
from engine.sampling.cutoffs import Kept, Scores
from engine.sampling.history import History

# The stages run in this order, which matches onnxruntime-genai's for the stages that it has. A stage that removes
# tokens has the name of its option, since the web UI shows that name.
PENALTIES = (
    penalties.constraint,
    penalties.logit_bias,
    penalties.min_length,
    penalties.repetition_penalty,
    penalties.presence_and_frequency,
    penalties.dry,
    penalties.no_repeat_ngram_size,
)
# Temperature cannot change what these two keep, so they run before it and leave it far fewer scores to scale.
CUTOFFS_BY_RANK = (cutoffs.top_n_sigma, cutoffs.top_k)
CUTOFFS_BY_PROBABILITY = (cutoffs.top_p, cutoffs.min_p, cutoffs.typical_p, cutoffs.xtc_probability)
# A lower temperature than this is greedy in effect, and dividing by it would overflow.
MIN_TEMPERATURE = 1e-30

Cuts = dict[str, Ids]


@dataclass(frozen=True)
class Distribution:
    """The tokens that can be drawn, and their scores, which are log-probabilities plus a constant."""

    ids: Ids
    scores: Scores

    @property
    def probabilities(self) -> Scores:
        return cutoffs.softmax(self.scores)


def make_distribution(
    logits: Logits, history: History, params: GeneratorParams, cuts: Cuts | None = None
) -> Distribution:
    """Returns the next token's distribution. `cuts`, if given, gets the token ids that each option ruled out."""
    logits = penalised(logits, history, params, cuts)
    if cause := greedy_cause(params):
        best = np.array([logits.argmax()])
        if cuts is not None:
            cuts[cause] = np.setdiff1d(np.flatnonzero(logits > -np.inf), best, assume_unique=True)
        return Distribution(best, np.zeros(1))
    ids = _all_ids(len(logits)) if logits.min() > -np.inf else np.flatnonzero(logits > -np.inf)
    return cut_off(ids, logits if len(ids) == len(logits) else logits[ids], history, params, cuts)


def cut_off(
    ids: Ids, scores: Scores, history: History, params: GeneratorParams, cuts: Cuts | None = None
) -> Distribution:
    """Applies the cutoffs and temperature to the penalised, finite `scores` of the tokens `ids`, in rising order."""

    def narrow(stages: Sequence[Callable[..., Kept]], ids: Ids, scores: Scores) -> tuple[Ids, Scores]:
        for stage in stages:
            if (kept := stage(scores, history, params)) is not None:
                if cuts is not None:
                    cuts[stage.__name__] = np.delete(ids, kept)
                ids, scores = ids[kept], scores[kept]
        return ids, scores

    ids, scores = narrow(CUTOFFS_BY_RANK, ids, scores)
    temperature = max(params.temperature, MIN_TEMPERATURE)
    scores = scores.astype(np.float64)
    scores -= scores.max()
    scores /= 1 if params.temperature_last else temperature
    ids, scores = narrow(CUTOFFS_BY_PROBABILITY, ids, scores)
    # Subtract the maximum again: if the best token was cut, a huge common offset could swamp the draw's noise.
    return Distribution(ids, (scores - scores.max()) / (temperature if params.temperature_last else 1))


def penalised(logits: Logits, history: History, params: GeneratorParams, cuts: Cuts | None = None) -> Logits:
    """Returns a copy of `logits` with the grammar mask, biases and penalties applied, for sampling or beam search."""
    logits = logits.copy()
    for penalty in PENALTIES:
        alive = logits > -np.inf if cuts is not None else None
        penalty(logits, history, params)
        if cuts is not None:
            cuts[penalty.__name__] = np.flatnonzero(alive & (logits == -np.inf))
    return logits


@lru_cache(maxsize=4)
def _all_ids(size: int) -> Ids:
    ids = np.arange(size)
    ids.flags.writeable = False
    return ids
