"""Where a reply repeats itself."""

from collections.abc import Sequence

# Shorter runs, such as a name or "one of the", recur in any healthy text.
_SHORTEST_REPEAT = 8
_LOOPING_SHARE = 0.25


def repeated(token_ids: Sequence[int]) -> list[bool]:
    """For each token, whether it lies in a run that the reply has had before."""
    marks, seen = [False] * len(token_ids), set()
    for start in range(len(token_ids) - _SHORTEST_REPEAT + 1):
        run = tuple(token_ids[start : start + _SHORTEST_REPEAT])
        if run in seen:
            marks[start : start + _SHORTEST_REPEAT] = [True] * _SHORTEST_REPEAT
        seen.add(run)
    return marks


def loops(token_ids: Sequence[int]) -> bool:
    """Whether a quarter of the reply, and at least two runs' worth, is repetition."""
    return sum(repeated(token_ids)) >= max(2 * _SHORTEST_REPEAT, _LOOPING_SHARE * len(token_ids))
