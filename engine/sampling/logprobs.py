"""Computes a token's log-probability from the raw logits, before any sampling option is applied."""

import numpy as np
from numpy.typing import NDArray

from engine.core.requests.internal_events import TokenScore
from engine.core.requests.request import Recording
from engine.core.tokens import Logits, Shortlist
from engine.sampling.cutoffs import best, log_total


def score_token(logits: Logits, token_id: int, position: int, row: int, recording: Recording) -> TokenScore:
    total = log_total(logits)
    likeliest = best(logits, recording.top_logprobs).tolist() if recording.top_logprobs else []
    # Log-probabilities have a floor, since JSON has no infinity.
    logprob, *others = (max(float(logits[index]) - total, -9999.0) for index in (token_id, *likeliest))
    top_logprobs = tuple(zip(likeliest, others, strict=True))
    return TokenScore(position, token_id, logprob, top_logprobs, row, logits if recording.logits else None)


def shortlist_of(logits: Logits, allowed: NDArray[np.bool_] | None, size: int) -> Shortlist:
    """Returns the `size` likeliest of the tokens that a constraint's mask allows."""
    if allowed is None:
        ranked = best(logits, size + 1)
    else:
        candidates = np.flatnonzero(allowed)
        ranked = candidates[best(logits[candidates], size + 1)]
    ids = np.sort(ranked[:size]).astype(np.int32)
    return Shortlist(ids, logits[ids], float(logits[ranked[size]]) if len(ranked) > size else -np.inf)
