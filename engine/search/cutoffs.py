"""Stages that narrow the candidates. Each takes tempered scores, best at 0, and returns the indices that stay.

None means that the stage is off. Equal scores go to the lower token id, on every platform.
"""

import numpy as np
from numpy.typing import NDArray

from engine.params import GeneratorParams

Scores = NDArray[np.float64]
Kept = NDArray[np.intp] | None


def top_k(scores: Scores, params: GeneratorParams) -> Kept:
    if not 0 < params.top_k < len(scores):
        return None
    floor = np.partition(scores, -params.top_k)[-params.top_k]
    return _best_first(scores, np.flatnonzero(scores >= floor))[: params.top_k]


def top_p(scores: Scores, params: GeneratorParams) -> Kept:
    if not 0 < params.top_p < 1:
        return None
    probabilities = softmax(scores)
    # Tokens under this floor cannot add up to 1 - top_p, so they need no sorting.
    contenders = _best_first(scores, np.flatnonzero(probabilities >= (1 - params.top_p) / len(scores)))
    return contenders[: np.searchsorted(np.cumsum(probabilities[contenders]), params.top_p) + 1]


def min_p(scores: Scores, params: GeneratorParams) -> Kept:
    return np.flatnonzero(scores >= scores.max() + np.log(params.min_p)) if params.min_p else None


def softmax(scores: Scores) -> Scores:
    weights: Scores = np.exp(scores - scores.max())
    return weights / float(weights.sum())


def _best_first(scores: Scores, indices: NDArray[np.intp]) -> NDArray[np.intp]:
    return indices[np.argsort(-scores[indices], kind="stable")]
