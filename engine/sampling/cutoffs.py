"""The sampling stages that remove candidate tokens, such as top-k and top-p.

Each stage takes the candidates' scores and returns the indices to keep, or None if the stage is off. On every
platform, a tie goes to the lower token id.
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
    # The distance of a token's surprisal from the entropy equals the distance of its score from the mean score.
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
    """Returns the log-sum-exp of `scores`. Subtracting it from logits gives log-probabilities."""
    highest = scores.max()
    return float(highest) + float(np.log(np.exp(scores - highest).sum()))


def best(scores: Scores, count: int) -> NDArray[np.intp]:
    """Returns the indices of the `count` highest scores, best first, without sorting the rest."""
    count, blocks = min(count, len(scores)), len(scores) // _BLOCK
    # The `count`th highest block maximum is a lower bound for the best scores, and takes one fast pass to find.
    peaks = scores[: blocks * _BLOCK].reshape(blocks, _BLOCK).max(axis=1) if 2 * count < blocks else scores
    return _best_first(scores, np.flatnonzero(scores >= np.partition(peaks, -count)[-count]))[:count]


def _best_up_to(merit: Scores, probabilities: Scores, mass: float) -> NDArray[np.intp]:
    """Returns the indices of the fewest tokens, taken by descending `merit`, whose probabilities reach `mass`."""
    # A flat distribution keeps thousands of tokens. Bisecting on merit finds the boundary without sorting them all.
    kept, undecided, missing = [], np.arange(len(merit)), mass
    while len(undecided) > _SHORT_SORT:
        undecided_merit = merit[undecided]
        above = undecided_merit > undecided_merit.mean()
        if above.all() or not above.any():
            break
        upper = undecided[above]
        if (gained := probabilities[upper].sum()) >= missing:
            undecided = upper
        else:
            kept.append(upper)
            undecided, missing = undecided[~above], missing - gained
    ranked = _best_first(merit, undecided)
    return np.concatenate([*kept, ranked[: np.searchsorted(np.cumsum(probabilities[ranked]), missing) + 1]])


def _best_first(scores: Scores, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    return indices[np.argsort(-scores[indices], kind="stable")]
