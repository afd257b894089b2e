"""Judges whether rounding can explain why two replies diverge."""

from engine.core.requests.internal_events import TokenScore

# A different processor or precision moves a logit by about this much.
_NEAR_TIE_NATS = 0.5


def explain_divergence(one: TokenScore, other: TokenScore) -> str:
    """Returns a sentence on whether two runs diverged at a near-tie, given their scores at the first differing token.

    The runs must have the same vocabulary and the same settings.
    """
    first, second = ({**dict(score.top_logprobs), score.token_id: score.logprob} for score in (one, other))
    shared = first.keys() & second.keys()
    if {one.token_id, other.token_id} <= shared:
        # How far the gap between the two chosen tokens differs between the runs.
        shift = abs(first[one.token_id] - first[other.token_id] - second[one.token_id] + second[other.token_id])
    else:
        shift = max((abs(first[token_id] - second[token_id]) for token_id in shared), default=_NEAR_TIE_NATS)
    if shift < _NEAR_TIE_NATS:
        return "A near-tie: the two runs gave almost the same probabilities here, so rounding decided the token."
    return "No near-tie: the two runs' probabilities at this token differ by more than rounding usually explains."
