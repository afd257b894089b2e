"""Finds the repeated passages in a reply, and decides whether the reply is stuck in a loop."""

from collections.abc import Sequence

# Shorter runs, such as a name or "one of the", recur in any healthy text.
_SHORTEST_REPEAT = 8
_LOOPING_SHARE = 0.25
# Under a penalty on exact repeats, a stuck model shuffles a few words instead. Even a list of numbers has more tokens.
_STUCK_LENGTH, _STUCK_TOKENS = 48, 6


def repeated_tokens(token_ids: Sequence[int]) -> list[bool]:
    """Returns, for each token, whether it is in a run of 8 tokens that occurred earlier, or in a stuck passage."""
    is_repeat, seen = [False] * len(token_ids), set()
    for start in range(len(token_ids) - _SHORTEST_REPEAT + 1):
        run = tuple(token_ids[start : start + _SHORTEST_REPEAT])
        if run in seen:
            is_repeat[start : start + _SHORTEST_REPEAT] = [True] * _SHORTEST_REPEAT
        seen.add(run)
    for start in _stuck_starts(token_ids):
        is_repeat[start : start + _STUCK_LENGTH] = [True] * _STUCK_LENGTH
    return is_repeat


def has_loop(token_ids: Sequence[int]) -> bool:
    """Returns whether a reply has a stuck passage, or a quarter of its tokens, and at least 16, are repeats."""
    limit = max(2 * _SHORTEST_REPEAT, _LOOPING_SHARE * len(token_ids))
    return bool(_stuck_starts(token_ids)) or sum(repeated_tokens(token_ids)) >= limit


def _stuck_starts(token_ids: Sequence[int]) -> list[int]:
    """Returns where 48 tokens begin that are made of at most 6 different ones, in any order."""
    starts = range(len(token_ids) - _STUCK_LENGTH + 1)
    return [start for start in starts if len(set(token_ids[start : start + _STUCK_LENGTH])) <= _STUCK_TOKENS]
