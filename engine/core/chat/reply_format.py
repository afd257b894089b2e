"""Reads a reply's text as a thought, an answer and tool calls."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from engine.core.chat.markers import CALL_STYLES, THOUGHT_STYLES, call_head
from engine.core.chat.messages import Message, Text, Thinking, ToolCall

_SPACE = re.compile(r"\s*")
_JSON_HEAD = re.compile(r'\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*')
_JSON_TAIL = re.compile(r"\s*\}?")
_XML_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n(.*?)\n</parameter>\s*", re.DOTALL)
_XML_CALL = re.compile(rf"<function=([^>\n]+)>\s*((?>{_XML_PARAMETER.pattern})*)</function>", re.DOTALL)


@dataclass(frozen=True)
class ReplyParts:
    """The answer begins at `answer_start` in the text, once that is known, and `calls_start` ends it.

    With `is_cut`, the last call breaks off. `rest` is what stands among the calls and is none.
    """

    thought: str = ""
    answer: str = ""
    calls: tuple[ToolCall, ...] = ()
    rest: str = ""
    is_thinking: bool = False
    is_cut: bool = False
    answer_start: int | None = None
    calls_start: int | None = None

    @property
    def whole_calls(self) -> tuple[ToolCall, ...]:
        return self.calls[: len(self.calls) - self.is_cut]

    @property
    def outcome(self) -> str:
        """What a check is given: the answer, and each call as a line of JSON."""
        calls = (f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in self.calls)
        return "\n".join(filter(None, [self.answer, *calls]))

    def as_message(self) -> Message:
        return Message(
            "assistant", (*[Thinking(self.thought)] * bool(self.thought), Text(self.answer), *self.whole_calls)
        )


@dataclass(frozen=True)
class ReplyFormat:
    """`thought` and `calls` name a style each. Without them a reply is plain text.

    A reply that begins with the thought's marker always has a thought. Where it `may_think`, a constraint leaves room
    for one, and where it `begins_thinking`, the prompt has written that marker. `verbatim` has the tool and the
    parameter of each text that a call in XML gives without quotes.
    """

    thought: str = ""
    may_think: bool = False
    begins_thinking: bool = False
    calls: str = ""
    tools: tuple[str, ...] = ()
    verbatim: tuple[tuple[str, str], ...] = ()

    @property
    def markers(self) -> tuple[str, ...]:
        thought = THOUGHT_STYLES[self.thought][1:] if self.thought else ()
        return (*thought, *(CALL_STYLES[self.calls][:2] if self.calls else ()))

    def read(self, text: str, is_whole: bool = True, call_id: str = "call_") -> ReplyParts:
        """Of a growing text it gives only what is certain, so that each part only ever grows."""
        parts = self._read_thought(text, is_whole) if self.thought else ReplyParts(answer_start=0)
        if (start := parts.answer_start) is None:
            return parts
        if not self.calls:
            return replace(parts, answer=text[start:])
        end, has_calls = self._end_of_answer(text, start, is_whole)
        answer = text[start:end] if is_whole and not has_calls else text[start:end].rstrip()
        if not has_calls:
            return replace(parts, answer=answer)
        found, rest, is_cut = self._read_calls(text, end)
        calls = tuple(ToolCall(f"{call_id}{number}", *call) for number, call in enumerate(found))
        return replace(parts, answer=answer, calls=calls, rest=rest, is_cut=is_cut, calls_start=end)

    def _read_thought(self, text: str, is_whole: bool) -> ReplyParts:
        _, opener, closer, skip = THOUGHT_STYLES[self.thought]
        start = _after_space(text, 0) if self.may_think else 0
        if text.startswith(opener, start):
            start += len(opener)
        elif not is_whole and _may_become(text, start, [opener, skip]):
            return ReplyParts(is_thinking=self.begins_thinking)
        elif text.startswith(skip, start):
            return ReplyParts(answer_start=_answer_after(text, start + len(skip), is_whole))
        elif not self.begins_thinking:
            return ReplyParts(answer_start=0)
        if (end := text.find(closer, start)) < 0:
            held = 0 if is_whole else overlap(text[start:], closer)
            return ReplyParts(text[start : len(text) - held].strip(), is_thinking=True)
        return ReplyParts(text[start:end].strip(), answer_start=_answer_after(text, end + len(closer), is_whole))

    def _end_of_answer(self, text: str, start: int, is_whole: bool) -> tuple[int, bool]:
        """And whether calls begin there."""
        style = CALL_STYLES[self.calls]
        if style.opener:
            if (found := text.find(style.opener, start)) >= 0:
                return found, True
            return len(text) - (0 if is_whole else overlap(text[start:], style.opener)), False
        heads, first = tuple(call_head(style, name) for name in self.tools), _after_space(text, start)
        if text.startswith(heads, first):
            return first, True
        return start if not is_whole and _may_become(text, first, heads) else len(text), False

    def _read_calls(self, text: str, at: int) -> tuple[list[tuple[str, str]], str, bool]:
        markers = "".join(f"|{re.escape(marker)}" for marker in CALL_STYLES[self.calls][:2] if marker)
        between, calls = re.compile(rf"(?:[\s\[\],]{markers})*"), list[tuple[str, str]]()
        while True:
            at = _end_of(between, text, at)
            if head := _JSON_HEAD.match(text, at):
                try:
                    end = json.JSONDecoder().raw_decode(text, head.end())[1]
                except (ValueError, RecursionError):
                    return [*calls, (head[1], text[head.end() :])], "", True
                calls.append((head[1], text[head.end() : end]))
                at = _end_of(_JSON_TAIL, text, end)
            elif call := _XML_CALL.match(text, at):
                given = {key: self._value(call[1], key, value) for key, value in _XML_PARAMETER.findall(call[2])}
                calls.append((call[1], json.dumps(given, ensure_ascii=False)))
                at = call.end()
            else:
                return calls, text[at:], False

    def _value(self, tool: str, parameter: str, written: str) -> object:
        if (tool, parameter) not in self.verbatim:
            with suppress(ValueError, RecursionError):
                return json.loads(written)
        return written


PLAIN = ReplyFormat()


def overlap(text: str, marker: str) -> int:
    """How much of the text's end could be the start of the marker."""
    return next((size for size in range(min(len(marker), len(text)), 0, -1) if text.endswith(marker[:size])), 0)


def _may_become(text: str, at: int, markers: Sequence[str]) -> bool:
    return any(len(text) - at < len(marker) and marker.startswith(text[at:]) for marker in markers)


def _answer_after(text: str, at: int, is_whole: bool) -> int | None:
    start = _after_space(text, at)
    return start if is_whole or start < len(text) else None


def _after_space(text: str, at: int) -> int:
    return _end_of(_SPACE, text, at)


def _end_of(optional: re.Pattern[str], text: str, at: int) -> int:
    found = optional.match(text, at)
    return found.end() if found else at
