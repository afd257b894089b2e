"""Comparing runs of tokens or characters."""

from collections.abc import Sequence


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How long their common beginning is."""
    size = min(len(one), len(other))
    if tuple(one[:size]) == tuple(other[:size]):
        return size
    return next(index for index in range(size) if one[index] != other[index])
