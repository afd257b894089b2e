"""A test case: a prompt or chat to send to a model, with the other columns of the row that it came from."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.core.chat.messages import Message
from engine.experiments.cases.table import find_column

EXPECTED = "expected"


@dataclass(frozen=True)
class Case:
    """One test case. `messages` are sent first, and each of `follow_ups` is sent after the model's previous reply.

    `sent` has the cells of the source row that the messages were built from, and `columns` has the row's other cells.
    """

    messages: tuple[Message, ...]
    follow_ups: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    sent: Mapping[str, Any] = field(default_factory=dict, compare=False)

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
    def expected(self) -> str:
        """The expected answer, or "" if the case has none. If the cell lists several answers, this is the first."""
        value = self.cell(EXPECTED)
        text = as_text(value[0] if isinstance(value, list) and value else value)
        return text if text.strip() else ""

    def chat(self, replies: Sequence[str] = ()) -> tuple[Message, ...]:
        """Returns the chat so far: the case's opening messages, then each of `replies` and the next user message."""
        pairs = zip(replies, self.follow_ups, strict=False)
        turns = [(Message.of("assistant", reply), Message.of("user", asked)) for reply, asked in pairs]
        return (*self.messages, *(message for turn in turns for message in turn))

    def cell(self, name: str) -> Any:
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
