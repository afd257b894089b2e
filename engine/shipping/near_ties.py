"""Judges whether rounding can explain why two replies diverge."""

from engine.core.requests.internal_events import TokenScore

# A different processor or precision moves a logit by about this much.
_NEAR_TIE_NATS = 0.5


def explain_divergence(one: TokenScore, other: TokenScore) -> str:
    """Returns a sentence on whether two runs diverged at a near-tie, given their scores at the first differing token.

    The runs must have the same vocabulary and the same settings.
    """
    first, second = ({**dict(score.top_logprobs), score.token_id: score.logprob} for score in (one, other))
    chosen = (one.token_id, other.token_id)
    if not all(token_id in side for side in (first, second) for token_id in chosen):
        shared = first.keys() & second.keys()
        shift = max((abs(first[token_id] - second[token_id]) for token_id in shared), default=_NEAR_TIE_NATS)
    else:
        shift = abs(first[chosen[0]] - first[chosen[1]] - second[chosen[0]] + second[chosen[1]])
    if shift < _NEAR_TIE_NATS:
        return "A near-tie: both runs gave almost the same probabilities at this token, and rounding tipped the choice."
    return "No near-tie: the two runs gave clearly different probabilities at this token."
