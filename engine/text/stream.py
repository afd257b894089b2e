"""Token ids to text, piece by piece."""

from collections.abc import Sequence

from engine.text.tokenizer import Tokenizer

_INCOMPLETE = "\ufffd"


class TextStream:
    """The pieces join to the decoding of all the ids, and a character is sent only once it is whole."""

    def __init__(self, tokenizer: Tokenizer, context: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        # A token's text depends on what stands before it: some decoders strip a leading space.
        self._context = list(context)
        self._pending: list[int] = []

    def push(self, token_id: int) -> str:
        self._pending.append(token_id)
        piece = self._pending_text()
        if not piece or piece.endswith(_INCOMPLETE):
            return ""
        self._context, self._pending = self._pending, []
        return piece

    def flush(self) -> str:
        piece = self._pending_text()
        self._pending = []
        return piece

    def _pending_text(self) -> str:
        before = self._tokenizer.decode(self._context)
        after = self._tokenizer.decode(self._context + self._pending)
        # With byte fallback, a cut character spoils the bytes before it too. Those are sent, and were right.
        return after[len(before) :] if after.startswith(before) else self._tokenizer.decode(self._pending)
