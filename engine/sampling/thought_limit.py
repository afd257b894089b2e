"""Ends a model's reasoning once it has used its token budget, by forcing a closing marker such as `</think>`."""

from collections.abc import Sequence

from engine.core.chat.markers import THOUGHT_STYLES
from engine.core.chat.reply_format import ReplyFormat
from engine.text.tokenizer import Tokenizer

# A thought may exceed its budget by this many tokens, to finish a multi-byte character.
_GRACE_TOKENS = 3


class ThoughtLimit:
    """Caps the number of reasoning tokens. Like all sampling steps, its result depends only on the reply's tokens."""

    def __init__(self, budget: int, reply_format: ReplyFormat, tokenizer: Tokenizer) -> None:
        self._budget, self._format, self._tokenizer = budget, reply_format, tokenizer
        self._closing = tokenizer.encode_prompt(f"\n{THOUGHT_STYLES[reply_format.thought].closer}", adds_start=False)
        self._prefix_past_thought: list[int] = []

    def forced(self, reply: Sequence[int]) -> int | None:
        """Returns the next token of the closing marker, such as `</think>`, if reasoning is over budget, or None."""
        ids, known = list(reply), self._prefix_past_thought
        if len(ids) < self._budget or (known and ids[: len(known)] == known):
            return None
        text = self._tokenizer.decode_with_markers(ids, self._format.markers)
        parts = self._format.read(text, is_whole=False)
        if parts.answer_start is not None:
            self._prefix_past_thought = ids
        if not parts.is_thinking or (text.endswith("\ufffd") and len(ids) < self._budget + _GRACE_TOKENS):
            return None
        begun = (size for size in range(len(self._closing) - 1, 0, -1) if ids[-size:] == self._closing[:size])
        return self._closing[next(begun, 0)]
