"""Guesses how a reply goes on: from what a constraint forces, or else from earlier text that ended as it does now.

All that it says follows from the tokens alone, so the kind of step that each was run in can be worked out again.
Stored replies depend on these rules, as they do on the draw.
"""

from collections.abc import Sequence
from typing import NamedTuple

from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import common_length
from engine.sampling.grammar import Constraint

LONGEST_GUESS = 15
# How often the token after a match of that many tokens comes again. See docs/benchmarks.md.
_MATCH_ODDS = ((2, 0.42), (3, 0.55), (4, 0.7), (6, 0.85), (10, 0.93), (16, 0.97))
_FORCED_ODDS = 0.98
# A guess ends where its next token is less likely than this to be reached, and so would cost more than it saves.
_LEAST_ODDS = 0.4


class _Hint(NamedTuple):
    token_id: int
    odds: float


class Drafter:
    """Answers for any reply, and is quickest when each is much like the last."""

    def __init__(self, prompt: PromptInfo, constraint: Constraint | None) -> None:
        self._end_ids, self._constraint = prompt.end_ids, constraint
        # A character for each token, so that searching is str.rfind.
        self._prompt_text = self._text = "".join(map(_character, prompt.ids.tolist()))
        self._reply: list[int] = []
        self._hints: list[_Hint | None] = []
        self._verified: list[bool] = []

    def guess(self, reply: Sequence[int], most: int = LONGEST_GUESS) -> tuple[int, ...]:
        """None before the first token, whose logits come with the prompt."""
        self._follow(reply)
        odds, end = 1.0, len(reply) + min(most, LONGEST_GUESS)
        while 0 < len(self._reply) < end and (hint := self._hints[-1]) and (odds := odds * hint.odds) >= _LEAST_ODDS:
            self._push(hint.token_id)
        return tuple(self._reply[len(reply) :])

    def verified(self, reply: Sequence[int]) -> list[bool]:
        """For each token, whether it is run in a step of several: it could be guessed, or a guess can follow it."""
        self._follow(reply)
        return self._verified.copy()

    def _follow(self, reply: Sequence[int]) -> None:
        common = common_length(self._reply, reply)
        del self._reply[common:], self._hints[common:], self._verified[common:]
        self._text = self._text[: len(self._prompt_text) + common]
        for token_id in reply[common:]:
            self._push(token_id)

    def _push(self, token_id: int) -> None:
        before = self._hints[-1] if self._hints else None
        self._reply.append(token_id)
        self._text += _character(token_id)
        self._hints.append(hint := self._hint())
        self._verified.append(hint is not None or (before is not None and before.token_id == token_id))

    def _hint(self) -> _Hint | None:
        constraint = self._constraint
        if constraint and (forced := constraint.forced(self._reply)) is not None:
            hint: _Hint | None = _Hint(forced, _FORCED_ODDS)
        elif (hint := self._match()) and constraint and not constraint.fits([*self._reply, hint.token_id]):
            return None
        # Neither a picture's row nor an end token is ever run in a reply.
        return hint if hint and hint.token_id >= 0 and hint.token_id not in self._end_ids else None

    def _match(self) -> _Hint | None:
        """What followed the latest of the longest matches."""
        text, hint = self._text, None
        for size, odds in _MATCH_ODDS:
            if (at := text.rfind(text[-size:], 0, -1)) < 0:
                break
            hint = _Hint(ord(text[at + size]) - 1, odds)
        return hint


def _character(token_id: int) -> str:
    return chr(max(0, token_id + 1))
