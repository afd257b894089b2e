"""Stages that narrow the candidates. Each takes their scores and returns the indices that stay.

None means that the stage is off. Equal scores go to the lower token id, on every platform.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.options.params import GeneratorParams
from engine.sampling.history import History

Scores = NDArray[np.floating[Any]]
Kept = NDArray[np.intp] | None
_BLOCK = 256
_SHORT_SORT = 512


def top_n_sigma(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    if params.top_n_sigma <= 0:
        return None
    deviation = scores[scores > -np.inf].std(dtype=np.float64)
    return np.flatnonzero(scores >= scores.max() - params.top_n_sigma * deviation)


def top_k(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    return best(scores, params.top_k) if 0 < params.top_k < len(scores) else None


def top_p(scores: Scores, history: History, params: GeneratorParams) -> Kept:
    if not 0 < params.top_p < 1:
        return None
    probabilities = softmax(scores)
    # Tokens under this floor cannot add up to 1 - top_p, so they need no ranking.
    contenders = np.flatnonzero(probabilities >= (1 - params.top_p) / len(scores))
    return contenders[_best_up_to(scores[contenders], probabilities[contenders], params.top_p)]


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
    count, blocks = min(count, len(scores)), len(scores) // _BLOCK
    # As many blocks hold a score this high, which takes one quick pass to find out.
    peaks = scores[: blocks * _BLOCK].reshape(blocks, _BLOCK).max(axis=1) if 2 * count < blocks else scores
    return _best_first(scores, np.flatnonzero(scores >= np.partition(peaks, -count)[-count]))[:count]


def _best_up_to(merit: Scores, probabilities: Scores, mass: float) -> NDArray[np.intp]:
    """The best by merit, through the one that takes their probability to `mass`."""
    # A flat distribution keeps thousands. Halving the range of merit finds the last of them without a long sort.
    kept, open_ids, missing = [], np.arange(len(merit)), mass
    while len(open_ids) > _SHORT_SORT:
        open_merit = merit[open_ids]
        above = open_merit > open_merit.mean()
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
