"""Token ids and logits as arrays, and comparing runs of them."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Logits = NDArray[np.float32]
Ids = NDArray[np.int64]


def common_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How long their common beginning is."""
    size = min(len(one), len(other))
    if tuple(one[:size]) == tuple(other[:size]):
        return size
    return next(index for index in range(size) if one[index] != other[index])
