"""Where two replies part, and whether rounding can explain that."""

from engine.core.requests.internal_events import TokenScore

# In nats. Another processor or precision moves a logit by about this much.
_NEAR_TIE = 0.5


def explain_split(one: TokenScore, other: TokenScore) -> str:
    """For two runs of one vocabulary and the same settings, at the first position where they differ."""
    first, second = ({**dict(score.top_logprobs), score.token_id: score.logprob} for score in (one, other))
    chosen = (one.token_id, other.token_id)
    if not all(token_id in side for side in (first, second) for token_id in chosen):
        shared = first.keys() & second.keys()
        shift = max((abs(first[token_id] - second[token_id]) for token_id in shared), default=_NEAR_TIE)
    else:
        shift = abs(first[chosen[0]] - first[chosen[1]] - second[chosen[0]] + second[chosen[1]])
    if shift < _NEAR_TIE:
        return "A near-tie: both runs found much the same probabilities here, and rounding tipped the choice."
    return "No near-tie: the two runs disagree on the probabilities here."
