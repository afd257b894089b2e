"""The tokens that keep a reply within a grammar."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from engine.core.errors import InputError
from engine.core.tokens import common_length


class Constraint:
    """Answers for any reply, and is quickest when each is much like the last."""

    def __init__(self, option: str, grammar: str, vocabulary: LLTokenizer) -> None:
        self._option, self._size = option, vocabulary.vocab_size
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self._consumed: list[int] = []

    def allowed(self, reply: Sequence[int]) -> NDArray[np.bool_]:
        matcher, fits = self._matcher, self.fits(reply)
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            raise InputError(f"{self._option} cannot be enforced here: {cause}. Simplify it.")
        if not fits:
            raise InputError(
                f"The start of the reply does not fit {self._option} from token {len(self._consumed) + 1} on. "
                f"Change or leave out that start, or clear {self._option}."
            )
        return np.unpackbits(mask, count=self._size, bitorder="little").view(np.bool_)

    def forced(self, reply: Sequence[int]) -> int | None:
        """The next token, where the grammar leaves no choice of text."""
        return next(iter(self._matcher.compute_ff_tokens()), None) if self.fits(reply) else None

    def fits(self, reply: Sequence[int]) -> bool:
        """Brings the matcher as far along the reply as it can go."""
        matcher, common = self._matcher, common_length(self._consumed, reply)
        if common < len(self._consumed):
            matcher.rollback(len(self._consumed) - common)
        more = list(reply[common:])
        self._consumed = list(reply[: common + (matcher.try_consume_tokens(more) if more else 0)])
        return len(self._consumed) == len(reply)
