"""Defines History, the context that each logits processor (a penalty or a cutoff such as top-k) receives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.core.tokens import Ids


@dataclass(frozen=True)
class History:
    """The tokens so far, and the other context that penalties and cutoffs need to process the next token's logits."""

    # The prompt and the reply so far. Picture tokens have negative ids, which a stage must not use as indices.
    ids: Ids
    end_ids: tuple[int, ...] = ()
    prompt_length: int = 0
    allowed: NDArray[np.bool_] | None = None  # The constraint's token mask.
    biases: Sequence[tuple[Sequence[int], float]] = ()  # Token sequences, each with its logit bias.
    breaks_repeat: Callable[[int], bool] = lambda token_id: False  # Whether a token is a DRY sequence breaker.
    coin: Callable[[], float] = lambda: 0.5  # Returns a uniform number in (0, 1) for XTC.
