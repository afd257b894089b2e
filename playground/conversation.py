"""A chat as a tree. Its truth is text and pictures, since the model can change on the way."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from engine import Finished, Progress, Started
from engine.request import Message
from engine.search.draw import new_seed
from playground.attachments import Attachment


@dataclass(eq=False)
class Reply:
    """`progress` is set while it waits, and `running` until it has ended in any way."""

    seed: int
    text: str = ""
    token_ids: tuple[int, ...] = ()
    model_name: str = ""
    model_path: Path | None = None
    running: bool = True
    progress: Progress | None = None
    started: Started | None = None
    finished: Finished | None = None
    error: str = ""
    notices: tuple[str, ...] = ()

    @property
    def can_continue(self) -> bool:
        ended_itself = self.finished is not None and self.finished.finish_reason in ("eos", "stop")
        return bool(self.text) and not self.running and not ended_itself


@dataclass(eq=False)
class Turn:
    """A message and its reply. A retry or an edit is another turn with the same parent."""

    number: int
    parent: Turn | None
    text: str
    attachments: tuple[Attachment, ...]
    reply: Reply
    last_visited_child: Turn | None = None

    def messages(self) -> list[Message]:
        pictures = tuple(attachment.picture for attachment in self.attachments)
        return [Message("user", self.text, pictures), Message("assistant", self.reply.text)]


@dataclass
class Conversation:
    """It keeps one seed, so that the effect of a slider is not lost in noise."""

    seed: int = field(default_factory=new_seed)
    turns: list[Turn] = field(default_factory=list)
    last: Turn | None = None

    def path(self) -> list[Turn]:
        """The turns on show, oldest first."""
        turns, turn = [], self.last
        while turn:
            turns.append(turn)
            turn = turn.parent
        return turns[::-1]

    def history(self) -> list[Turn]:
        """The earlier turns that the model is given. One without a reply is left out, so that roles alternate."""
        return [turn for turn in self.path()[:-1] if turn.reply.text]

    def add(self, parent: Turn | None, text: str, attachments: tuple[Attachment, ...]) -> Turn:
        number = self.turns[-1].number + 1 if self.turns else 0
        turn = Turn(number, parent, text, attachments, Reply(self.seed))
        self.turns.append(turn)
        self.visit(turn)
        return turn

    def find(self, number: int) -> Turn | None:
        return next((turn for turn in self.turns if turn.number == number), None)

    def versions(self, turn: Turn) -> list[Turn]:
        return [other for other in self.turns if other.parent is turn.parent]

    def visit(self, turn: Turn) -> None:
        """Shows this turn, and what last followed it."""
        if turn.parent:
            turn.parent.last_visited_child = turn
        while turn.last_visited_child:
            turn = turn.last_visited_child
        self.last = turn

    def remove_last(self) -> None:
        if turn := self.last:
            self.turns.remove(turn)
            self.last = turn.parent
            if turn.parent:
                turn.parent.last_visited_child = None
