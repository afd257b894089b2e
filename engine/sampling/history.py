"""What the stages know beside the logits and the params."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.core.tokens import Ids


@dataclass(frozen=True)
class History:
    """`ids` are prompt and reply so far. Picture rows have negative ids, which no stage may index with.

    `allowed` is a constraint's mask, `biases` pairs runs of ids with amounts, and `coin` is uniform in (0, 1).
    """

    ids: Ids
    end_ids: tuple[int, ...] = ()
    prompt_length: int = 0
    allowed: NDArray[np.bool_] | None = None
    biases: Sequence[tuple[Sequence[int], float]] = ()
    breaks_repeat: Callable[[int], bool] = lambda token_id: False
    coin: Callable[[], float] = lambda: 0.5
