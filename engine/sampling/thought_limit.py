"""Ends a thought that has used up its budget, by leaving the model no token but those that close it."""

from collections.abc import Sequence

from engine.core.chat.markers import THOUGHT_STYLES
from engine.core.chat.reply_format import ReplyFormat
from engine.text.tokenizer import Tokenizer

# The most tokens that finishing a character can take.
_GRACE = 3


class ThoughtLimit:
    """Like every stage, it goes by the reply's tokens alone."""

    def __init__(self, budget: int, reply_format: ReplyFormat, tokenizer: Tokenizer) -> None:
        self._budget, self._format, self._tokenizer = budget, reply_format, tokenizer
        self._closing = tokenizer.encode_prompt(f"\n{THOUGHT_STYLES[reply_format.thought].closer}", adds_start=False)
        self._past_thinking: list[int] = []

    def forced(self, reply: Sequence[int]) -> int | None:
        ids, known = list(reply), self._past_thinking
        if len(ids) < self._budget or (known and ids[: len(known)] == known):
            return None
        text = self._tokenizer.decode_marked(ids, self._format.markers)
        parts = self._format.read(text, is_whole=False)
        if parts.answer_start is not None:
            self._past_thinking = ids
        if not parts.is_thinking or (text.endswith("\ufffd") and len(ids) < self._budget + _GRACE):
            return None
        begun = (size for size in range(len(self._closing) - 1, 0, -1) if ids[-size:] == self._closing[:size])
        return self._closing[next(begun, 0)]
