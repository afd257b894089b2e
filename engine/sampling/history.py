"""History, the context that each sampling stage receives with the logits and the params."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from engine.core.tokens import Ids


@dataclass(frozen=True)
class History:
    """What the sampling stages know of a sequence. `ids` are the prompt and the reply so far.

    Picture tokens have negative ids, which a stage must not use as indices. `allowed` is the constraint's token mask,
    and `biases` pairs token sequences with their logit bias. `breaks_repeat` says whether a token is a DRY sequence
    breaker, and `coin` returns a uniform number in (0, 1) for XTC.
    """

    ids: Ids
    end_ids: tuple[int, ...] = ()
    prompt_length: int = 0
    allowed: NDArray[np.bool_] | None = None
    biases: Sequence[tuple[Sequence[int], float]] = ()
    breaks_repeat: Callable[[int], bool] = lambda token_id: False
    coin: Callable[[], float] = lambda: 0.5
