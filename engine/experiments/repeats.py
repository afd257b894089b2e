"""Finds the repeated passages in a reply, and decides whether the reply is stuck in a loop."""

from collections.abc import Sequence

# Shorter runs, such as a name or "one of the", recur in any healthy text.
_SHORTEST_REPEAT = 8
_LOOPING_SHARE = 0.25


def repeated_tokens(token_ids: Sequence[int]) -> list[bool]:
    """Returns, for each token, whether it is part of a run of 8 tokens that occurred earlier in the reply."""
    is_repeat, seen = [False] * len(token_ids), set()
    for start in range(len(token_ids) - _SHORTEST_REPEAT + 1):
        run = tuple(token_ids[start : start + _SHORTEST_REPEAT])
        if run in seen:
            is_repeat[start : start + _SHORTEST_REPEAT] = [True] * _SHORTEST_REPEAT
        seen.add(run)
    return is_repeat


def has_loop(token_ids: Sequence[int]) -> bool:
    """Returns whether at least a quarter of a reply's tokens, and at least 16, repeat earlier passages."""
    return sum(repeated_tokens(token_ids)) >= max(2 * _SHORTEST_REPEAT, _LOOPING_SHARE * len(token_ids))
