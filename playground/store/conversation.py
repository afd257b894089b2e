"""A chat as a tree of messages. Its truth is their parts and not tokens, since the model can change on the way."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

from engine.core.chat.messages import Document, Message
from engine.core.chat.pictures import Picture
from engine.core.options.params import new_seed
from engine.core.requests.reply import Reply
from playground.store.attachments import Attachment


@dataclass(eq=False)
class Node(ABC):
    """An edit is a sibling of a message, and a retry, a sample or a branch is a sibling of its reply."""

    number: int
    parent: Node | None
    last_visited_child: Node | None = field(default=None, kw_only=True, repr=False)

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
class UserMessage(Node):
    """A message that no model wrote. `thumbnails` are by the digest of its pictures.

    One that `is_raw` is the whole prompt, special tokens and all, and one that `is_framed` has the columns of its case
    filled in. Only the bench has those, and they are not stored.
    """

    content: Message
    thumbnails: Mapping[str, str] = field(default_factory=dict)
    is_raw: bool = False
    is_framed: bool = False

    @classmethod
    def typed(cls, text: str, attachments: Sequence[Attachment] = (), *, is_raw: bool = False) -> UserMessage:
        """It has no place in a chat yet."""
        message = Message.of("user", text, (item.part for item in attachments))
        thumbnails = {item.part.digest: item.thumbnail for item in attachments if isinstance(item.part, Picture)}
        return cls(0, None, message, thumbnails, is_raw)

    @property
    def message(self) -> Message:
        return self.content


@dataclass(eq=False)
class Turn(Node):
    """A model's reply. The page shows it together with the message that it answers, whose `text` it offers."""

    parent: UserMessage
    reply: Reply

    @property
    def message(self) -> Message:
        return self.reply.parts(f"call_{self.number}_").as_message()

    @property
    def text(self) -> str:
        return self.parent.message.text

    @property
    def title(self) -> str:
        names = (item.part.name for item in self.attachments)
        return self.text.strip() or ", ".join(names) or self.parent.message.content

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        given = self.parent
        return tuple(
            Attachment(part, given.thumbnails[part.digest] if isinstance(part, Picture) else "")
            for part in given.message.parts
            if isinstance(part, Picture | Document)
        )

    @property
    def previous(self) -> Turn | None:
        node = self.parent.parent
        while node is not None and not isinstance(node, Turn):
            node = node.parent
        return node

    def history(self) -> list[Turn]:
        """The earlier turns that the model is given. One without a reply is left out, so that roles alternate."""
        return [node for node in self.parent.lineage() if isinstance(node, Turn) and node.reply.text]

    def messages(self) -> tuple[Message, ...]:
        """What this reply answers."""
        return _answered(self.parent.lineage())

    def followed_by(self, message: Message) -> tuple[Message, ...]:
        return (*_answered(self.lineage()), message)


def _answered(nodes: Sequence[Node]) -> tuple[Message, ...]:
    unanswered = {
        one for node in nodes if isinstance(node, Turn) and not node.reply.text for one in (node, node.parent)
    }
    return tuple(node.message for node in nodes if node not in unanswered)


@dataclass(eq=False)
class Conversation:
    """It keeps one seed, so that the effect of a slider is not lost in noise. Nothing follows `last`."""

    key: str = field(default_factory=lambda: uuid4().hex)
    seed: int = field(default_factory=new_seed)
    nodes: list[Node] = field(default_factory=list)
    last: Turn | None = None

    @property
    def turns(self) -> list[Turn]:
        return [node for node in self.nodes if isinstance(node, Turn)]

    def path(self) -> list[Turn]:
        """The turns on show, oldest first."""
        last = self.last
        return [node for node in last.lineage() if isinstance(node, Turn)] if last else []

    def add(self, previous: Node | None, given: UserMessage, reply: Reply) -> Turn:
        """A reply to that message, which is added too unless it is there already."""
        # Numbered by the clock, so that two apps that add to one saved chat do not clash.
        number = max(time.time_ns() // 1000, max((node.number for node in self.nodes), default=0) + 1)
        new = replace(given, number=number, parent=previous, last_visited_child=None)
        siblings = (node for node in self.nodes if node.parent is previous and isinstance(node, UserMessage))
        given = next((node for node in siblings if (node.message, node.is_raw) == (new.message, new.is_raw)), new)
        turn = Turn(number + 1, given, reply)
        # A new list each time, since other threads read it.
        self.nodes = [*self.nodes, *([new] if given is new else []), turn]
        return turn

    def find(self, number: int) -> Turn | None:
        return next((turn for turn in self.turns if turn.number == number), None)

    def versions(self, turn: Turn) -> list[Turn]:
        """The replies to its message and to that message's edits."""
        return self.all_versions()[turn.parent.parent]

    def all_versions(self) -> dict[Node | None, list[Turn]]:
        """By what their messages follow."""
        versions: dict[Node | None, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            versions[turn.parent.parent].append(turn)
        return versions

    def visit(self, turn: Turn) -> None:
        """Shows this turn, what led to it, and what last followed it, or else the newest that does."""
        for step in turn.lineage():
            if step.parent:
                step.parent.last_visited_child = step
        newest = {node.parent: node for node in self.nodes}
        node: Node | None = turn
        while node:
            turn = node if isinstance(node, Turn) else turn
            node = node.last_visited_child or newest.get(node)
        self.last = turn

    def remove(self, turn: Turn) -> list[Node]:
        """`turn` has nothing after it. Its message goes too, if no other reply answers it. Returns what went.

        If it was on show, the version before it is shown, or else the turn before it.
        """
        versions = self.versions(turn)
        others = [version for version in versions if version is not turn]
        gone: list[Node] = [turn] if any(other.parent is turn.parent for other in others) else [turn, turn.parent]
        self.nodes = [node for node in self.nodes if node not in gone]
        for node in gone:
            if node.parent and node.parent.last_visited_child is node:
                node.parent.last_visited_child = None
        if self.last is turn:
            self.last = turn.previous
            if others:
                self.visit(others[max(0, versions.index(turn) - 1)])
        return gone
