"""Constrained decoding: works out with llguidance which tokens keep a reply within a grammar."""

from collections.abc import Sequence

import numpy as np
from llguidance import LLMatcher, LLTokenizer
from numpy.typing import NDArray

from engine.core.errors import InputError
from engine.core.tokens import common_prefix_length


class Constraint:
    """Says which tokens a grammar allows next. It keeps its state, so asking about a growing reply is cheap."""

    def __init__(self, option_name: str, grammar: str, vocabulary: LLTokenizer) -> None:
        self._option, self._size = option_name, vocabulary.vocab_size
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self._consumed: list[int] = []

    def allowed(self, reply: Sequence[int]) -> NDArray[np.bool_]:
        """Returns a mask of the tokens that may follow `reply`. Raises InputError if `reply` breaks the grammar."""
        matcher, fits = self._matcher, self.fits(reply)
        mask = np.frombuffer(matcher.compute_bitmask(), np.uint8)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            raise InputError(f"{self._option} cannot be enforced: {cause}. Simplify {self._option}.")
        if not fits:
            raise InputError(
                f"The start of the reply does not match {self._option} at token {len(self._consumed) + 1}. "
                f"Change or remove the start of the reply, or clear {self._option}."
            )
        return np.unpackbits(mask, count=self._size, bitorder="little").view(np.bool_)

    def forced(self, reply: Sequence[int]) -> int | None:
        """Returns the token after `reply` if the grammar allows only one continuation, and otherwise None."""
        return next(iter(self._matcher.compute_ff_tokens()), None) if self.fits(reply) else None

    def fits(self, reply: Sequence[int]) -> bool:
        """Returns whether `reply` is a valid prefix in the grammar. The parser moves to the end of its valid part."""
        matcher, common = self._matcher, common_prefix_length(self._consumed, reply)
        if common < len(self._consumed):
            matcher.rollback(len(self._consumed) - common)
        more = list(reply[common:])
        self._consumed = list(reply[: common + (matcher.try_consume_tokens(more) if more else 0)])
        return len(self._consumed) == len(reply)
