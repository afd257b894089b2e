"""What a user can do to the open chat. Each action either happens, or raises EngineError and changes nothing."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from engine import EngineError, InputError
from engine.core.chat.messages import Message
from engine.core.options.params import new_seed
from engine.core.requests.reply import Reply
from engine.core.requests.request import Prefill
from engine.generation.job import Job
from playground.chat.writing import Writing
from playground.store.attachments import Attachment
from playground.store.chats import Chat
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.web.session import Remark, Session


class Chatting(Writing):
    """The saved chat that a tab has open. Other tabs may have it open too."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chat, record = self.backend.chats.new(), session.record
        self._reading_ahead: Job | None = None
        # The list of chats reports a broken store or chat.
        with suppress(EngineError):
            if record.chat:
                is_open_elsewhere = self.backend.chats.is_open(record.chat)
                self._chat = self.backend.chats.open(record.chat)
                if not is_open_elsewhere and (turn := self.conversation.find(record.turn)):
                    self._chat.show(turn)

    @property
    def chat(self) -> Chat:
        if self._chat.is_deleted:
            self.switch_to(self.backend.chats.new())
            self.session.remark = Remark("The chat that was open here has been deleted elsewhere.")
        return self._chat

    def remember(self) -> None:
        last = self._chat.conversation.last
        self.session.record.chat, self.session.record.turn = (self._chat.key, last.number) if last else ("", 0)

    def switch_to(self, chat: Chat) -> None:
        """A reply in the chat that is left goes on."""
        self._chat = chat

    def send(self, text: str, attachments: Sequence[Attachment] = (), check: bool = True) -> Turn:
        self.settings.checked()
        self.stop()
        return self.begin(self.conversation.last, UserMessage.typed(text, attachments), check=check)

    def retry(self, turn: Turn, check: bool = True) -> None:
        conversation, old_seed = self.conversation, self.conversation.seed
        conversation.seed = new_seed()
        try:
            self.begin(turn.parent.parent, turn.parent, check=check)
        except EngineError:
            conversation.seed = old_seed
            raise

    def edit(self, turn: Turn, text: str, check: bool = True) -> None:
        self.begin(turn.parent.parent, UserMessage.typed(text, turn.attachments), check=check)

    def rewrite(self, turn: Turn, text: str, *, goes_on: bool, check: bool = True) -> None:
        """Another version of a reply, with the user's own text."""
        if not text.strip():
            raise InputError("The reply is empty. Type it, or press Retry for a new one.")
        reply = Reply(turn.reply.seed, text, typed_length=len(text), running=False)
        reply.reply_format = turn.reply.reply_format
        if reply.parts().is_thinking and not turn.reply.parts().is_thinking:  # The thought was taken out.
            reply.reply_format = replace(reply.reply_format, begins_thinking=False)
        if goes_on:
            self.begin(turn.parent.parent, turn.parent, reply, check)
        else:
            self._insert(turn.parent.parent, turn.parent, reply)

    def resume(self, turn: Turn, check: bool = True) -> None:
        """Another model goes on in a version of its own."""
        reply, model = turn.reply, self.host.model
        if turn is not self.conversation.last or not reply.can_continue:
            return
        if self.host.is_opening or (model and reply.origin.fingerprint not in ("", model.origin.fingerprint)):
            begun = Reply(reply.seed, reply.text, token_ids=reply.token_ids, origin=reply.origin)
            begun.typed_length, begun.forced, begun.notices = reply.typed_length, reply.forced, reply.notices
            self.begin(turn.parent.parent, turn.parent, begun, check)
            return
        self.settings.checked()
        self.stop()
        with self.chat.changing():
            start = self._prepare(turn, check, wants_all=False, counts_start=False)
        start()

    def adopt(self, shown: Turn, versions: Sequence[Turn]) -> Turn:
        """Opens a new chat with copies of another's first turn, in all its versions."""
        self.switch_to(self.backend.chats.new(Conversation(seed=shown.reply.seed)))
        copies = {turn: self._insert(None, turn.parent, _copy_of(turn.reply)) for turn in versions}
        self.chat.show(copies[shown])
        self.chat.save()
        return copies[shown]

    def undo(self, turn: Turn) -> None:
        """Takes back the last turn, if this still is that."""
        if turn is self.conversation.last:
            self.stop()
            if turn in self.conversation.nodes:
                self.chat.remove(turn)

    def show_version(self, turn: Turn, offset: int) -> None:
        versions = self.conversation.versions(turn)
        self.chat.show(versions[(versions.index(turn) + offset) % len(versions)])

    def read_ahead(self) -> Job | None:
        """While the user types, the model reads the last reply again as history, which the next message needs."""
        model, last = self.host.model, self.conversation.last
        if last and model and model.is_idle:
            # What would be refused is refused when it is sent.
            with suppress(EngineError):
                messages = last.followed_by(Message.of("user", ""))
                request = Prefill(params=self.settings.params, messages=messages, owner=self.session.owner)
                self._reading_ahead = model.submit(request)
        return self._reading_ahead

    def stop(self, *, wait: bool = True) -> None:
        if self._reading_ahead:
            self._reading_ahead.cancel()
        super().stop(wait=wait)

    def leave(self) -> None:
        """Its replies stop, but for those that another tab is watching."""
        watched = [other[Chatting].chat for other in self.session.sessions.all() if other.page]
        for chat in self.backend.chats.replying():
            if chat.replying and chat.replying.owner == self.session.owner and chat not in watched:
                chat.replying.cancel()

    def _insert(self, previous: Node | None, given: UserMessage, reply: Reply) -> Turn:
        with self.chat.changing() as conversation:
            turn = conversation.add(previous, given, reply)
            self.chat.show(turn)
            self.chat.save(turn)
        return turn


def _copy_of(reply: Reply) -> Reply:
    twin = copy(reply)
    twin.scores, twin.beams = dict(reply.scores), list(reply.beams)
    return twin
