"""Proposes draft tokens for speculative decoding: tokens that a grammar forces, or else ones found by n-gram lookup.

Drafts depend only on the tokens so far, so one can tell later whether a token ran in a single- or a multi-token
forward pass, which round differently. Changing these rules would stop saved replies from being reproduced.
"""

from collections.abc import Sequence
from typing import NamedTuple

from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import common_prefix_length
from engine.sampling.grammar import Constraint

MAX_DRAFT_TOKENS = 15
# Pairs of an n-gram length and how often a draft token from such a match is accepted. See docs/benchmarks.md.
_MATCH_ACCEPTANCE = ((2, 0.42), (3, 0.55), (4, 0.7), (6, 0.85), (10, 0.93), (16, 0.97))
_FORCED_ACCEPTANCE = 0.98
# A draft ends once its chance of being accepted in full falls below this, since more would cost more than it saves.
_MIN_ACCEPTANCE = 0.4


class _DraftToken(NamedTuple):
    token_id: int
    acceptance_rate: float


class Drafter:
    """Proposes draft tokens for speculative decoding. It keeps its work, so asking about a growing reply is cheap."""

    def __init__(self, prompt: PromptInfo, constraint: Constraint | None) -> None:
        self._end_ids, self._constraint = prompt.end_ids, constraint
        # Each token is stored as one character, so that str.rfind can do the n-gram search.
        self._prompt_text = self._text = "".join(map(_character, prompt.ids.tolist()))
        self._reply: list[int] = []
        self._proposals: list[_DraftToken | None] = []
        self._speculative: list[bool] = []

    def draft(self, reply: Sequence[int], limit: int = MAX_DRAFT_TOKENS) -> tuple[int, ...]:
        """Returns up to `limit` tokens to follow `reply`, or none if it is empty: prefill yields the first token."""
        self._sync_to(reply)
        probability, end = 1.0, len(reply) + min(limit, MAX_DRAFT_TOKENS)
        while 0 < len(self._reply) < end and (proposal := self._proposals[-1]):
            probability *= proposal.acceptance_rate
            if probability < _MIN_ACCEPTANCE:
                break
            self._push(proposal.token_id)
        return tuple(self._reply[len(reply) :])

    def speculative_mask(self, reply: Sequence[int]) -> list[bool]:
        """Returns, for each token of `reply`, whether speculative decoding runs it in a multi-token forward pass.

        That is so if the token equals the draft proposed for its position, or if a draft is proposed to follow it.
        """
        self._sync_to(reply)
        return self._speculative.copy()

    def _sync_to(self, reply: Sequence[int]) -> None:
        common = common_prefix_length(self._reply, reply)
        del self._reply[common:], self._proposals[common:], self._speculative[common:]
        self._text = self._text[: len(self._prompt_text) + common]
        for token_id in reply[common:]:
            self._push(token_id)

    def _push(self, token_id: int) -> None:
        previous = self._proposals[-1] if self._proposals else None
        was_drafted = previous is not None and previous.token_id == token_id
        self._reply.append(token_id)
        self._text += _character(token_id)
        self._proposals.append(self._propose())
        self._speculative.append(was_drafted or self._proposals[-1] is not None)

    def _propose(self) -> _DraftToken | None:
        constraint = self._constraint
        forced = constraint.forced(self._reply) if constraint else None
        proposal = self._lookup_ngram() if forced is None else _DraftToken(forced, _FORCED_ACCEPTANCE)
        if proposal and constraint and forced is None and not constraint.fits([*self._reply, proposal.token_id]):
            return None
        # Picture tokens and end tokens are never fed to the model as part of a reply.
        return proposal if proposal and proposal.token_id >= 0 and proposal.token_id not in self._end_ids else None

    def _lookup_ngram(self) -> _DraftToken | None:
        """Proposes the token that last followed the longest earlier match of the sequence's final tokens, if any."""
        text, proposal = self._text, None
        for size, acceptance_rate in _MATCH_ACCEPTANCE:
            if (at := text.rfind(text[-size:], 0, -1)) < 0:
                break
            proposal = _DraftToken(ord(text[at + size]) - 1, acceptance_rate)
        return proposal


def _character(token_id: int) -> str:
    return chr(max(0, token_id + 1))
