"""Computes a token's log-probability from the raw logits, before any sampling option is applied."""

from engine.core.requests.internal_events import TokenScore
from engine.core.requests.request import Recording
from engine.core.tokens import Logits
from engine.sampling.cutoffs import best, log_total


def score_token(logits: Logits, token_id: int, position: int, row: int, recording: Recording) -> TokenScore:
    total = log_total(logits)
    likeliest = best(logits, recording.top_logprobs).tolist() if recording.top_logprobs else []
    # Log-probabilities have a floor, since JSON has no infinity.
    logprob, *others = (max(float(logits[index]) - total, -9999.0) for index in (token_id, *likeliest))
    top_logprobs = tuple(zip(likeliest, others, strict=True))
    return TokenScore(position, token_id, logprob, top_logprobs, row, logits if recording.logits else None)
