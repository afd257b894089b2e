"""A chat as a tree of messages. The history is kept as text, not tokens, since the model can change mid-chat."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from uuid import uuid4

from engine.core.chat.messages import Document, Message
from engine.core.chat.pictures import Picture
from engine.core.options.params import GeneratorParams, must_call, new_seed
from engine.core.requests.reply import Reply
from playground.store.attachments import Attachment


@dataclass(eq=False)
class Node(ABC):
    """A message in a chat's tree. Alternatives, such as edits of a message or retries of a reply, are sibling nodes."""

    number: int
    parent: Node | None
    last_visited_child: Node | None = field(default=None, kw_only=True, repr=False)
    # The hash of the message's row when this app last read or wrote it, or None if it has done neither.
    stored_hash: int | None = field(default=None, kw_only=True, repr=False)

    @property
    @abstractmethod
    def message(self) -> Message: ...

    def lineage(self) -> list[Node]:
        """Returns the nodes from the chat's first message down to this node, inclusive."""
        nodes = [self]
        while nodes[-1].parent:
            nodes.append(nodes[-1].parent)
        return nodes[::-1]


@dataclass(eq=False)
class UserMessage(Node):
    """A chat message that the model did not generate in this app, such as the user's text or tool results."""

    content: Message
    thumbnails: Mapping[str, str] = field(default_factory=dict)  # By picture digest.
    is_framed: bool = False  # The prompt template has already been filled in from a case's columns.

    @classmethod
    def from_text(cls, text: str, attachments: Sequence[Attachment] = ()) -> UserMessage:
        """Returns a message that is not yet part of a chat. `Conversation.add` gives it a number and a parent."""
        message = Message.of("user", text, (item.part for item in attachments))
        thumbnails = {item.part.digest: item.thumbnail for item in attachments if isinstance(item.part, Picture)}
        return cls(0, None, message, thumbnails)

    @property
    def message(self) -> Message:
        return self.content


@dataclass(eq=False)
class Turn(Node):
    """A model's reply. `text`, `title` and `attachments` describe the user message that the reply answers."""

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
        return tuple(
            Attachment(part, self.parent.thumbnails[part.digest] if isinstance(part, Picture) else "")
            for part in self.parent.message.parts
            if isinstance(part, Picture | Document)
        )

    @property
    def previous(self) -> Turn | None:
        node = self.parent.parent
        while node is not None and not isinstance(node, Turn):
            node = node.parent
        return node

    def history(self) -> list[Turn]:
        """Returns the earlier chat turns that go into this reply's prompt, which are those with a non-empty reply."""
        return [node for node in self.parent.lineage() if isinstance(node, Turn) and node.reply.text]

    def adapt(self, params: GeneratorParams) -> GeneratorParams:
        return params_to_answer(self.parent.message, params)

    def messages(self) -> tuple[Message, ...]:
        """Returns the chat that this reply answers, ending with the user message."""
        return _answered_messages(self.parent.lineage())

    def messages_followed_by(self, message: Message) -> tuple[Message, ...]:
        """Returns the chat up to and including this reply, with `message` appended."""
        return (*_answered_messages(self.lineage()), message)


def params_to_answer(message: Message, params: GeneratorParams) -> GeneratorParams:
    """Returns the options for a reply to `message`. After tools' results no call is forced, so that it can answer."""
    return params.replace(tool_choice="auto") if message.results and must_call(params) else params


def _answered_messages(nodes: Sequence[Node]) -> tuple[Message, ...]:
    """Returns the nodes' messages, leaving out each empty reply and the message before it, so that roles alternate."""
    empty = [node for node in nodes if isinstance(node, Turn) and not node.reply.text]
    skipped = {*empty, *(turn.parent for turn in empty)}
    return tuple(node.message for node in nodes if node not in skipped)


@dataclass(eq=False)
class Conversation:
    """A chat's tree of messages. Replies share one `seed`, so that a setting's effect is not lost in sampling noise."""

    key: str = field(default_factory=lambda: uuid4().hex)
    seed: int = field(default_factory=new_seed)
    nodes: list[Node] = field(default_factory=list)
    last: Turn | None = None  # The final turn of the branch that is shown.

    @property
    def turns(self) -> list[Turn]:
        return [node for node in self.nodes if isinstance(node, Turn)]

    def path(self) -> list[Turn]:
        """Returns the turns of the branch that is shown, oldest first."""
        last = self.last
        return [node for node in last.lineage() if isinstance(node, Turn)] if last else []

    def add(self, previous: Node | None, message: UserMessage, reply: Reply) -> Turn:
        """Adds the user's `message` after `previous`, or reuses an equal one there, and adds `reply` as its child."""
        number = self.free_number()
        new = replace(message, number=number, parent=previous, last_visited_child=None, stored_hash=None)
        siblings = (node for node in self.nodes if node.parent is previous and isinstance(node, UserMessage))
        parent = next((node for node in siblings if node.message == new.message), new)
        turn = Turn(number + 1, parent, reply)
        # The list is replaced and not changed in place, since other threads read it.
        self.nodes = [*self.nodes, new, turn] if parent is new else [*self.nodes, turn]
        return turn

    def add_history(self, messages: Sequence[UserMessage]) -> UserMessage | None:
        """Begins an empty chat with given messages, such as a case's earlier turns, and returns the last of them."""
        last = None
        for message in messages:
            last = replace(message, number=self.free_number(), parent=last)
            self.nodes = [*self.nodes, last]
        return last

    def free_number(self) -> int:
        """Returns a number for a new message. It comes from the clock, so that two apps with one chat do not clash."""
        return max(time.time_ns() // 1000, max((node.number for node in self.nodes), default=0) + 1)

    def find(self, number: int) -> Turn | None:
        return next((turn for turn in self.turns if turn.number == number), None)

    def versions(self, turn: Turn) -> list[Turn]:
        """Returns every reply to the turn's user message or to an edit of that message, including `turn` itself."""
        return self.all_versions()[turn.parent.parent]

    def all_versions(self) -> dict[Node | None, list[Turn]]:
        """Returns all turns, grouped by the node that their user message follows (None at the start of the chat)."""
        versions: dict[Node | None, list[Turn]] = defaultdict(list)
        for turn in self.turns:
            versions[turn.parent.parent].append(turn)
        return versions

    def visit(self, turn: Turn) -> None:
        """Switches the chat to the branch with `turn`. Later forks follow the child last shown, or else the newest."""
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
        """Removes a reply that nothing follows, and its user message if left unanswered. Returns the removed nodes."""
        versions = self.versions(turn)
        others = [version for version in versions if version is not turn]
        has_sibling = any(other.parent is turn.parent for other in others)
        removed: list[Node] = [turn] if has_sibling else [turn, turn.parent]
        self.nodes = [node for node in self.nodes if node not in removed]
        for node in removed:
            if node.parent and node.parent.last_visited_child is node:
                node.parent.last_visited_child = None
        if self.last is turn:  # Show a neighbouring version instead, or else the previous turn.
            self.last = turn.previous
            if others:
                self.visit(others[max(0, versions.index(turn) - 1)])
        return removed
