"""Token ids to text, piece by piece and up to a stop string."""

from collections.abc import Sequence

from engine.core.chat.reply_format import PLAIN, ReplyFormat, overlap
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
        safe = len(text) - max((overlap(text, stop) for stop in self._stops), default=0)
        self._held = text[safe:]
        return text[:safe]

    def flush(self) -> str:
        held, self._held = self._held, ""
        return held


class ReplyText:
    """A reply's text up to a stop in its answer.

    A special token has no text, unless it is part of a marker. One that a stop names passes through as a mark.
    """

    def __init__(
        self, tokenizer: Tokenizer, stops: Sequence[str], context: Sequence[int] = (), reply_format: ReplyFormat = PLAIN
    ) -> None:
        written = tokenizer.specials_in(" ".join(reply_format.markers))
        specials = {index: text for stop in stops for index, text in tokenizer.specials_in(stop).items()}
        # No decoded text holds a lone surrogate.
        marks = {index: chr(0xD800 + number) for number, index in enumerate(specials.keys() - written)}
        self._marks, self._unmark = marks | written, dict.fromkeys(map(ord, marks.values()))
        marked = list(stops)
        for index in sorted(marks, key=lambda index: -len(specials[index])):
            marked = [stop.replace(specials[index], marks[index]) for stop in marked]
        self._stream, self._stops = TextStream(tokenizer, context), StopFilter(list(dict.fromkeys([*stops, *marked])))
        self._format, self._text, self._passed = reply_format if stops else None, "", 0

    @property
    def stopped(self) -> bool:
        return self._stops.stopped

    def push(self, token_id: int) -> str:
        mark = self._marks.get(token_id)
        return self._pass_on(self._stream.flush() + mark if mark else self._stream.push(token_id), is_whole=False)

    def flush(self) -> str:
        return self._pass_on(self._stream.flush(), is_whole=True)

    def _pass_on(self, more: str, *, is_whole: bool) -> str:
        if self._format is None:
            return more
        text = self._text = self._text + more
        parts = self._format.read(text, is_whole)
        if parts.answer_start is None:
            # A thought passes as it comes. What may be the start of a marker waits.
            return self._up_to(len(text) if parts.is_thinking or is_whole else 0).translate(self._unmark)
        before = self._up_to(parts.answer_start)
        # White space that a call may yet follow is no part of the answer so far, but a stop may lie in it.
        end = parts.answer_start + len(parts.answer)
        end += len(text[end:]) - len(text[end:].lstrip())
        passed = before + self._stops.push(self._up_to(end))
        if not self.stopped and (is_whole or parts.calls_start is not None):
            passed += self._stops.flush() + self._up_to(len(text))
        return passed.translate(self._unmark)

    def _up_to(self, end: int) -> str:
        piece, self._passed = self._text[self._passed : end], max(self._passed, end)
        return piece


def holds_stop(tokenizer: Tokenizer, stops: Sequence[str], reply_format: ReplyFormat, token_ids: Sequence[int]) -> bool:
    if not any(tokenizer.specials_in(stop) or stop in tokenizer.decode(token_ids) for stop in stops):
        return False
    text = ReplyText(tokenizer, stops, (), reply_format)
    for token_id in token_ids:
        text.push(token_id)
    return text.stopped
