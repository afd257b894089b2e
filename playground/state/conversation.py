"""A chat as a tree. Its truth is text and pictures, since the model can change on the way."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from uuid import uuid4

from engine.core.request import Message
from engine.sampling.draw import new_seed
from playground.state.attachments import Attachment
from playground.state.reply import Reply


@dataclass(eq=False)
class Turn:
    """A message and its reply. A retry, an edit, a sample or a branch is another turn with the same parent."""

    number: int
    parent: Turn | None
    text: str
    attachments: tuple[Attachment, ...]
    reply: Reply
    last_visited_child: Turn | None = None

    def lineage(self) -> list[Turn]:
        """From the first turn to this one."""
        turns = [self]
        while turns[-1].parent:
            turns.append(turns[-1].parent)
        return turns[::-1]

    def history(self) -> list[Turn]:
        """The earlier turns that the model is given. One without a reply is left out, so that roles alternate."""
        return [turn for turn in self.lineage()[:-1] if turn.reply.text]

    def messages(self) -> tuple[Message, ...]:
        """What this turn's reply answers."""
        pairs = [(turn._message(), Message("assistant", turn.reply.text)) for turn in self.history()]
        return (*(message for pair in pairs for message in pair), self._message())

    def _message(self) -> Message:
        return Message("user", self.text, tuple(attachment.picture for attachment in self.attachments))


@dataclass
class Conversation:
    """It keeps one seed, so that the effect of a slider is not lost in noise."""

    key: str = field(default_factory=lambda: uuid4().hex)
    seed: int = field(default_factory=new_seed)
    turns: list[Turn] = field(default_factory=list)
    last: Turn | None = None

    def path(self) -> list[Turn]:
        """The turns on show, oldest first."""
        return self.last.lineage() if self.last else []

    def add(self, parent: Turn | None, text: str, attachments: tuple[Attachment, ...], reply: Reply) -> Turn:
        # Numbered by the clock, so that two tabs that add to one saved chat do not clash.
        number = max(time.time_ns() // 1000, self.turns[-1].number + 1 if self.turns else 0)
        turn = Turn(number, parent, text, attachments, reply)
        self.turns.append(turn)
        return turn

    def find(self, number: int) -> Turn | None:
        return next((turn for turn in self.turns if turn.number == number), None)

    def versions(self, turn: Turn) -> list[Turn]:
        return [other for other in self.turns if other.parent is turn.parent]

    def visit(self, turn: Turn) -> None:
        """Shows this turn, what led to it, and what last followed it."""
        for step in turn.lineage():
            if step.parent:
                step.parent.last_visited_child = step
        while turn.last_visited_child:
            turn = turn.last_visited_child
        self.last = turn

    def remove(self, turn: Turn) -> None:
        """`turn` has nothing after it."""
        self.turns.remove(turn)
        if self.last is turn:
            self.last = turn.parent
        if turn.parent and turn.parent.last_visited_child is turn:
            turn.parent.last_visited_child = None
