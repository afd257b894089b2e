"""Stages that narrow the candidates. Each takes their scores and returns the indices that stay.

None means that the stage is off. Equal scores go to the lower token id, on every platform.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.params import GeneratorParams
from engine.search.history import History

Scores = NDArray[np.floating[Any]]
Kept = NDArray[np.intp] | None
# How many tokens are sorted at first when looking for a prefix of some probability.
_FIRST_SORT = 64


def top_n_sigma(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    if params.top_n_sigma <= 0:
        return None
    deviation = scores[scores > -np.inf].std(dtype=np.float64)
    return np.flatnonzero(scores >= scores.max() - params.top_n_sigma * deviation)


def top_k(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    return best(scores, params.top_k) if 0 < params.top_k < len(scores) else None


def top_p(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    return _best_up_to(scores, softmax(scores), params.top_p) if 0 < params.top_p < 1 else None


def min_p(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    return np.flatnonzero(scores >= scores.max() + np.log(params.min_p)) if params.min_p else None


def typical_p(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    if not 0 < params.typical_p < 1:
        return None
    probabilities = softmax(scores)
    # A token's surprise differs from the entropy by as much as its score does from the mean score.
    return _best_up_to(-np.abs(scores - (probabilities * scores).sum()), probabilities, params.typical_p)


def xtc_probability(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    if not params.xtc_probability or history.coin() >= params.xtc_probability:
        return None
    likely = np.flatnonzero(softmax(scores) >= params.xtc_threshold)
    return np.delete(np.arange(len(scores)), _best_first(scores, likely)[:-1])


def softmax(scores: Scores) -> Scores:
    weights: Scores = np.exp(scores - scores.max())
    weights /= weights.sum()
    return weights


def log_total(scores: Scores) -> float:
    """What to subtract from logits to make them log-probabilities."""
    highest = scores.max()
    return float(highest) + float(np.log(np.exp(scores - highest).sum()))


def best(scores: Scores, count: int) -> NDArray[np.intp]:
    """The indices of the `count` highest scores, best first, without sorting the rest."""
    count = min(count, len(scores))
    floor = np.partition(scores, -count)[-count]
    above = _best_first(scores, np.flatnonzero(scores > floor))
    return np.concatenate([above, np.flatnonzero(scores == floor)[: count - len(above)]])


def _best_up_to(merit: Scores, probabilities: Scores, mass: float) -> NDArray[np.intp]:
    """The best by merit, through the one that takes their probability to `mass`."""
    ranked = best(merit, _FIRST_SORT)
    reached = int(np.searchsorted(np.cumsum(probabilities[ranked]), mass))
    if reached < len(ranked) or len(ranked) == len(merit):
        return ranked[: reached + 1]
    # A flat distribution keeps thousands. Halving the range of merit finds the last of them without a long sort.
    kept, open_ids, missing = [], np.arange(len(merit)), mass
    while len(open_ids) > _FIRST_SORT:
        above = merit[open_ids] > merit[open_ids].mean()
        if above.all() or not above.any():
            break
        upper = open_ids[above]
        if (gained := probabilities[upper].sum()) >= missing:
            open_ids = upper
        else:
            kept.append(upper)
            open_ids, missing = open_ids[~above], missing - gained
    ranked = _best_first(merit, open_ids)
    return np.concatenate([*kept, ranked[: np.searchsorted(np.cumsum(probabilities[ranked]), missing) + 1]])


def _best_first(scores: Scores, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    return indices[np.argsort(-scores[indices], kind="stable")]
