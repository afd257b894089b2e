"""The array types of token ids and logits, and a helper that compares token sequences."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Ids = NDArray[np.int64]


class Shortlist(NamedTuple):
    """The likeliest tokens that are allowed at one position, in the order of their ids, with their raw logits."""

    ids: NDArray[np.int32]
    logits: Logits
    floor: float  # The highest logit of any other allowed token, or minus infinity if there is none.


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    size = min(len(first), len(second))
    if tuple(first[:size]) == tuple(second[:size]):
        return size
    return next(index for index in range(size) if first[index] != second[index])
