"""One thing to ask a model, with whatever else its row holds."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from engine.core.chat.messages import Message
from engine.experiments.cases.table import heading

EXPECTED = "expected"


@dataclass(frozen=True)
class Case:
    """Each of `follow_ups` is asked after the model's reply to what came before.

    `sent` has the cells that its messages were made of, and `columns` the row's others.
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
        """The last thing that is asked."""
        last = self.messages[-1]
        return self.follow_ups[-1] if self.follow_ups else last.content if last.results else last.text

    @property
    def expected(self) -> str:
        """The first, if several answers are right."""
        value = self.cell(EXPECTED)
        text = as_text(value[0] if isinstance(value, list) and value else value)
        return text if text.strip() else ""

    def chat(self, replies: Sequence[str] = ()) -> tuple[Message, ...]:
        """With a follow-up after each of these."""
        pairs = zip(replies, self.follow_ups, strict=False)
        turns = [(Message.of("assistant", reply), Message.of("user", asked)) for reply, asked in pairs]
        return (*self.messages, *(message for turn in turns for message in turn))

    def cell(self, name: str) -> Any:
        cells = {"prompt": self.prompt, **self.sent, **self.columns}
        return cells.get(name, next((value for key, value in cells.items() if heading(key) == heading(name)), None))

    def text_in(self, name: str) -> str:
        return as_text(self.cell(name))


def as_text(value: object) -> str:
    return str(value) if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
