"""A chat as a tree of messages. Its truth is their parts and not tokens, since the model can change on the way."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from uuid import uuid4

from engine.core import Message, Reply, new_seed
from playground.attachments import Attachment


@dataclass(eq=False)
class Node(ABC):
    """An edit is a sibling of a message, and a retry, a sample or a branch is a sibling of its reply."""

    number: int
    parent: Node | None
    last_visited_child: Node | None = field(default=None, kw_only=True)

    @property
    @abstractmethod
    def message(self) -> Message: ...

    def lineage(self) -> list[Node]:
        """From the first message to this one."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


@dataclass(eq=False)
class Given(Node):
    """A message that no model wrote. `thumbnails` are by the digest of its pictures."""

    content: Message
    thumbnails: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def typed(cls, number: int, parent: Node | None, text: str, attachments: Sequence[Attachment]) -> Given:
        message = Message.of("user", text, (item.picture for item in attachments))
        return cls(number, parent, message, {item.picture.digest: item.thumbnail for item in attachments})

    @property
    def message(self) -> Message:
        return self.content


@dataclass(eq=False)
class Turn(Node):
    """A model's reply. The page shows it together with the message that it answers, whose `text` it offers."""

    parent: Given
    reply: Reply

    @property
    def message(self) -> Message:
        return Message.of("assistant", self.reply.text)

    @property
    def text(self) -> str:
        return self.parent.message.text

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        given = self.parent
        return tuple(Attachment(picture, given.thumbnails[picture.digest]) for picture in given.message.pictures)

    @property
    def previous(self) -> Turn | None:
        return next((node for node in reversed(self.parent.lineage()) if isinstance(node, Turn)), None)

    def history(self) -> list[Turn]:
        """The earlier turns that the model is given. One without a reply is left out, so that roles alternate."""
        return [node for node in self.parent.lineage() if isinstance(node, Turn) and node.reply.text]

    def messages(self) -> tuple[Message, ...]:
        """What this reply answers."""
        nodes = self.parent.lineage()
        unanswered = {
            one for node in nodes if isinstance(node, Turn) and not node.reply.text for one in (node, node.parent)
        }
        return tuple(node.message for node in nodes if node not in unanswered)


@dataclass
class Conversation:
    """It keeps one seed, so that the effect of a slider is not lost in noise."""

    key: str = field(default_factory=lambda: uuid4().hex)
    seed: int = field(default_factory=new_seed)
    nodes: list[Node] = field(default_factory=list)
    last: Turn | None = None

    @property
    def turns(self) -> list[Turn]:
        return [node for node in self.nodes if isinstance(node, Turn)]

    def path(self) -> list[Turn]:
        """The turns on show, oldest first."""
        return [node for node in self.last.lineage() if isinstance(node, Turn)] if self.last else []

    def add(self, previous: Turn | None, text: str, attachments: Sequence[Attachment], reply: Reply) -> Turn:
        """A reply to that message, which is added too unless it is there already."""
        # Numbered by the clock, so that two tabs that add to one saved chat do not clash.
        number = max(time.time_ns() // 1000, max((node.number for node in self.nodes), default=0) + 1)
        new = Given.typed(number, previous, text, attachments)
        siblings = (node for node in self.nodes if node.parent is previous and isinstance(node, Given))
        given = next((node for node in siblings if node.message == new.message), new)
        turn = Turn(number + 1, given, reply)
        self.nodes += [new, turn] if given is new else [turn]
        return turn

    def find(self, number: int) -> Turn | None:
        return next((turn for turn in self.turns if turn.number == number), None)

    def versions(self, turn: Turn) -> list[Turn]:
        """The replies to its message and to that message's edits."""
        return [node for node in self.nodes if isinstance(node, Turn) and node.parent.parent is turn.parent.parent]

    def visit(self, turn: Turn) -> None:
        """Shows this turn, what led to it, and what last followed it."""
        for step in turn.lineage():
            if step.parent:
                step.parent.last_visited_child = step
        node: Node = turn
        while node.last_visited_child:
            node = node.last_visited_child
            turn = node if isinstance(node, Turn) else turn
        self.last = turn

    def remove(self, turn: Turn) -> None:
        """`turn` has nothing after it. Its message goes too, if no other reply answers it."""
        is_only_reply = not any(node.parent is turn.parent and node is not turn for node in self.nodes)
        for node in (turn, turn.parent) if is_only_reply else (turn,):
            self.nodes.remove(node)
            if node.parent and node.parent.last_visited_child is node:
                node.parent.last_visited_child = None
        if self.last is turn:
            self.last = turn.previous
