"""A test case: a prompt or chat to send to a model, with the other columns of the row that it came from."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from engine.core.chat.messages import Message
from engine.evaluation.cases.table import column_key, find_column

EXPECTED = "expected"
# In a file of chats, this column gets each chat's final answer.
REFERENCE = "reference"
# This column has the user's own verdicts on replies to a case, as true or false under each reply's text.
OVERRULED = "overruled"
_TOOL_COLUMNS = ("tools", "functions", "function")
_TRAILING = " \t\r\n.!?,;:…。"


@dataclass(frozen=True)
class Case:
    """One test case. `messages` are sent first, and each of `follow_ups` is sent after the model's previous reply.

    `sent` has the cells of the source row that the messages were built from, and `columns` has the row's other cells.
    The right answer is in `answer_columns`, or, if the row has none of those, in the column `expected`.
    """

    messages: tuple[Message, ...]
    follow_ups: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    sent: Mapping[str, Any] = field(default_factory=dict, compare=False)
    answer_columns: tuple[str, ...] = field(default=(EXPECTED,), compare=False)

    @classmethod
    def of(cls, prompt: str, **columns: Any) -> "Case":
        return cls((Message.of("user", prompt),), columns=columns)

    @property
    def prompt(self) -> str:
        """The text of the test case's last message, counting the follow-ups that are sent after the model replies."""
        if self.follow_ups:
            return self.follow_ups[-1]
        last = self.messages[-1]
        return last.content if last.results else last.text

    @property
    def has_pictures(self) -> bool:
        return any(message.pictures for message in self.messages)

    @cached_property
    def answer_names(self) -> tuple[str, ...]:
        """The exact names of this row's answer columns."""
        found = tuple(filter(None, (find_column(name, self.columns) for name in self.answer_columns)))
        usual = find_column(EXPECTED, self.columns) if self.answer_columns else None
        return found or ((usual,) if usual else ())

    @property
    def answer(self) -> Any:
        """The cell with the right answer or, if there are several answer columns, their cells by name."""
        cells = {name: self.columns[name] for name in self.answer_names}
        if len(self.answer_columns) > 1 and not cells.keys().isdisjoint(self.answer_columns):
            return None if all(map(is_blank, cells.values())) else dict.fromkeys(self.answer_columns) | cells
        return next(iter(cells.values()), None)

    @cached_property
    def has_answer(self) -> bool:
        """An empty list is an answer, since it stands for no call."""
        return bool(self.expected)

    @cached_property
    def expected(self) -> str:
        """The right answer as text, or "" if there is none. If the cell lists several answers, this is the first."""
        value = self.answer
        text = as_text(value[0] if isinstance(value, list) and value else value)
        return text if text.strip() else ""

    @cached_property
    def tools_column(self) -> str | None:
        """The column that lists the tools which the model gets with this case, if there is one."""
        names = filter(None, (find_column(name, self.columns) for name in _TOOL_COLUMNS))
        return next((name for name in names if re.match(r"\s*\[\s*\{(?s:.*)name", self.text_in(name))), None)

    @cached_property
    def overruled(self) -> dict[str, bool]:
        given = json_in(self.cell(OVERRULED))
        entries = given.items() if isinstance(given, dict) else ()
        return {str(text): as_text(is_right).lower() == "true" for text, is_right in entries}

    @cached_property
    def question(self) -> str:
        """A digest of what the model is asked. Letter case and final punctuation make no difference to it."""
        chat = [
            (one.role, as_label(one.content), [picture.digest for picture in one.pictures]) for one in self.messages
        ]
        tools = self.text_in(self.tools_column) if self.tools_column else ""
        return hashlib.sha256(json.dumps([chat, self.follow_ups, tools]).encode()).hexdigest()[:20]

    @cached_property
    def identity(self) -> str:
        """A digest of the question and its answer, by which the case is recognised in another experiment."""
        return hashlib.sha256(json.dumps([self.question, as_text(self.answer)]).encode()).hexdigest()[:20]

    def with_overruled(self, verdicts: Mapping[str, bool]) -> "Case":
        if verdicts == self.overruled:
            return self
        others = {name: cell for name, cell in self.columns.items() if column_key(name) != OVERRULED}
        return replace(self, columns=others | ({OVERRULED: dict(verdicts)} if verdicts else {}))

    def chat(self, replies: Sequence[str] = ()) -> tuple[Message, ...]:
        """Returns the chat so far: the case's opening messages, then each of `replies` and the next user message."""
        pairs = zip(replies, self.follow_ups, strict=False)
        turns = [(Message.of("assistant", reply), Message.of("user", asked)) for reply, asked in pairs]
        return (*self.messages, *(message for turn in turns for message in turn))

    def cell(self, name: str) -> Any:
        if name == EXPECTED and self.answer_names:
            return self.answer
        cells = {"prompt": self.prompt, **self.sent, **self.columns}
        column = find_column(name, cells)
        return None if column is None else cells[column]

    def text_in(self, name: str) -> str:
        return as_text(self.cell(name))


def as_text(value: object) -> str:
    """Returns a string unchanged, None as "", and any other value as JSON."""
    if value is None:
        return ""
    return str(value) if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_label(text: str) -> str:
    """Returns the text case-folded, without surrounding spaces or final punctuation, unless nothing would be left."""
    return unicodedata.normalize("NFKC", text).casefold().strip().rstrip(_TRAILING) or text.strip()


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def json_or_none(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def json_in(cell: Any) -> Any:
    """Returns the value of a cell that has JSON, either as text or already parsed. Other text gives None."""
    return json_or_none(cell) if isinstance(cell, str) else cell
