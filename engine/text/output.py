"""Token ids to text, piece by piece and up to a stop string."""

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


class StopFilter:
    """Passes text on, holding back whatever may yet turn out to be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.stopped = False

    def push(self, text: str) -> str:
        if self.stopped:
            return ""
        text, self._held = self._held + text, ""
        # The match that is complete first wins, so the result does not depend on how the text was cut up.
        matches = [(start + len(stop), start) for stop in self._stops if (start := text.find(stop)) >= 0]
        if matches:
            self.stopped = True
            return text[: min(matches)[1]]
        safe = len(text) - max((_overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


def _overlap(text: str, stop: str) -> int:
    return next((size for size in range(min(len(stop), len(text)), 0, -1) if text.endswith(stop[:size])), 0)
