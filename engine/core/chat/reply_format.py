"""Parses the text of a model's reply into its thought (reasoning), its answer and its tool calls."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from engine.core.chat.markers import CALL_STYLES, THOUGHT_STYLES, call_prefix
from engine.core.chat.messages import Message, Text, Thinking, ToolCall

_SPACE = re.compile(r"\s*")
_JSON_HEAD = re.compile(r'\{\s*"name"\s*:\s*"([^"\\]*)"\s*,\s*"(?:arguments|parameters)"\s*:\s*')
_JSON_TAIL = re.compile(r"\s*\}?")
_XML_PARAMETER = re.compile(r"<parameter=([^>\n]+)>\n(.*?)\n</parameter>\s*", re.DOTALL)
_XML_CALL = re.compile(rf"<function=([^>\n]+)>\s*((?>{_XML_PARAMETER.pattern})*)</function>", re.DOTALL)


@dataclass(frozen=True)
class ReplyParts:
    thought: str = ""
    answer: str = ""
    calls: tuple[ToolCall, ...] = ()
    rest: str = ""  # Any text that follows the last tool call.
    is_thinking: bool = False
    is_cut: bool = False  # The last call is incomplete.
    answer_start: int | None = None  # The offset in the text at which the answer begins, or None if not reached.
    calls_start: int | None = None  # The offset at which the tool calls begin, or None if there are none.

    @property
    def complete_calls(self) -> tuple[ToolCall, ...]:
        return self.calls[:-1] if self.is_cut else self.calls

    @property
    def outcome(self) -> str:
        """The text that experiments grade: the answer, then one JSON line per tool call, without the reasoning."""
        calls = (f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in self.calls)
        return "\n".join(filter(None, [self.answer, *calls]))

    def as_message(self) -> Message:
        thoughts = [Thinking(self.thought)] if self.thought else []
        return Message("assistant", (*thoughts, Text(self.answer), *self.complete_calls))


@dataclass(frozen=True)
class ReplyFormat:
    """Parses replies, given the markers that a model puts around its reasoning and tool calls, if it has any."""

    thought: str = ""  # A key of THOUGHT_STYLES. A reply that begins with the opening marker always has a thought.
    may_think: bool = False  # A schema or regex must leave room for a thought before the answer.
    begins_thinking: bool = False  # The prompt already ends with the thought's opening marker.
    calls: str = ""  # A key of CALL_STYLES.
    tools: tuple[str, ...] = ()
    verbatim: tuple[tuple[str, str], ...] = ()  # The (tool, parameter) pairs whose strings an XML call leaves unquoted.

    @property
    def markers(self) -> tuple[str, ...]:
        """The strings, such as `<think>`, that open or close the model's reasoning or a tool call."""
        thought = THOUGHT_STYLES[self.thought][1:] if self.thought else ()
        return (*thought, *(CALL_STYLES[self.calls][:2] if self.calls else ()))

    def read(self, text: str, is_whole: bool = True, call_id: str = "call_") -> ReplyParts:
        """Splits a reply's text into thought (reasoning), answer and tool calls.

        Pass `is_whole=False` while streaming. A possible start of a marker is then withheld, so parts only ever grow.
        """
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
        _, opener, closer, empty_thought = THOUGHT_STYLES[self.thought]
        start = _skip(_SPACE, text, 0) if self.may_think else 0
        if text.startswith(opener, start):
            start += len(opener)
        elif not is_whole and _is_partial_marker(text, start, [opener, empty_thought]):
            return ReplyParts(is_thinking=self.begins_thinking)
        elif text.startswith(empty_thought, start):
            return ReplyParts(answer_start=_answer_start(text, start + len(empty_thought), is_whole))
        elif not self.begins_thinking:
            return ReplyParts(answer_start=0)
        if (end := text.find(closer, start)) < 0:
            withheld = 0 if is_whole else partial_marker_length(text[start:], closer)
            return ReplyParts(text[start : len(text) - withheld].strip(), is_thinking=True)
        return ReplyParts(text[start:end].strip(), answer_start=_answer_start(text, end + len(closer), is_whole))

    def _end_of_answer(self, text: str, start: int, is_whole: bool) -> tuple[int, bool]:
        """Returns the offset at which the answer ends, and whether tool calls begin at that offset."""
        style = CALL_STYLES[self.calls]
        if style.opener:
            if (found := text.find(style.opener, start)) >= 0:
                return found, True
            return len(text) - (0 if is_whole else partial_marker_length(text[start:], style.opener)), False
        prefixes, first = tuple(call_prefix(style, name) for name in self.tools), _skip(_SPACE, text, start)
        if text.startswith(prefixes, first):
            return first, True
        may_become_call = not is_whole and _is_partial_marker(text, first, prefixes)
        return (start if may_become_call else len(text)), False

    def _read_calls(self, text: str, at: int) -> tuple[list[tuple[str, str]], str, bool]:
        """Parses tool calls from offset `at`. Returns (name, arguments) pairs, the text after them, and a flag.

        The flag is true if the last call's JSON is incomplete.
        """
        markers = "".join(f"|{re.escape(marker)}" for marker in CALL_STYLES[self.calls][:2] if marker)
        separators, calls = re.compile(rf"(?:[\s\[\],]{markers})*"), list[tuple[str, str]]()
        while True:
            at = _skip(separators, text, at)
            if head := _JSON_HEAD.match(text, at):
                try:
                    end = json.JSONDecoder().raw_decode(text, head.end())[1]
                except (ValueError, RecursionError):
                    return [*calls, (head[1], text[head.end() :])], "", True
                calls.append((head[1], text[head.end() : end]))
                at = _skip(_JSON_TAIL, text, end)
            elif call := _XML_CALL.match(text, at):
                parameters = _XML_PARAMETER.findall(call[2])
                arguments = {key: self._parameter_value(call[1], key, value) for key, value in parameters}
                calls.append((call[1], json.dumps(arguments, ensure_ascii=False)))
                at = call.end()
            else:
                return calls, text[at:], False

    def _parameter_value(self, tool: str, parameter: str, text: str) -> object:
        if (tool, parameter) not in self.verbatim:
            with suppress(ValueError, RecursionError):
                return json.loads(text)
        return text


PLAIN = ReplyFormat()


def partial_marker_length(text: str, marker: str) -> int:
    """Returns the length of the longest suffix of `text` that is a prefix of `marker`."""
    return next((size for size in range(min(len(marker), len(text)), 0, -1) if text.endswith(marker[:size])), 0)


def _is_partial_marker(text: str, at: int, markers: Sequence[str]) -> bool:
    return any(len(text) - at < len(marker) and marker.startswith(text[at:]) for marker in markers)


def _answer_start(text: str, at: int, is_whole: bool) -> int | None:
    """Returns the offset of the first non-whitespace from `at` on, or None if still streaming and none has come."""
    start = _skip(_SPACE, text, at)
    return start if is_whole or start < len(text) else None


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    found = pattern.match(text, at)
    return found.end() if found else at
