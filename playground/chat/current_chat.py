"""Operations on the chat that a browser tab shows, such as send, retry and undo."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from engine import EngineError, InputError
from engine.core.chat.messages import Message
from engine.core.options.params import new_seed
from engine.core.requests.reply import Reply
from engine.core.requests.request import Prefill
from engine.generation.job import Job
from playground.chat.controller import ChatController
from playground.store.attachments import Attachment
from playground.store.chats import Chat
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.web.session import Alert, Session


class CurrentChat(ChatController):
    """Controls the saved chat that one browser tab has open. Other browser tabs may have the same chat open."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        record = session.record
        self._prefill_job: Job | None = None
        # A damaged store or chat is reported by the chat list, so it is ignored here.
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
            self.session.alert = Alert("The chat you had open was deleted in another browser tab or app.")
        return self._chat

    def update_record(self) -> None:
        last = self._chat.conversation.last
        self.session.record.chat, self.session.record.turn = (self._chat.key, last.number) if last else ("", 0)

    def switch_to(self, chat: Chat) -> None:
        """Opens `chat` in this browser tab. A reply that is streaming in the previously open chat keeps running."""
        self._chat = chat

    def send(self, text: str, attachments: Sequence[Attachment] = (), check_memory: bool = True) -> Turn:
        message = UserMessage.from_text(text, attachments)
        return self.start_reply(self.conversation.last, message, check_memory=check_memory)

    def retry(self, turn: Turn, check_memory: bool = True) -> None:
        conversation, old_seed = self.conversation, self.conversation.seed
        conversation.seed = new_seed()
        try:
            self.start_reply(turn.parent.parent, turn.parent, check_memory=check_memory)
        except EngineError:
            conversation.seed = old_seed
            raise

    def edit_message(self, turn: Turn, text: str, check_memory: bool = True) -> None:
        self.start_reply(turn.parent.parent, UserMessage.from_text(text, turn.attachments), check_memory=check_memory)

    def edit_reply(self, turn: Turn, text: str, *, continue_it: bool, check_memory: bool = True) -> None:
        """Adds `text` as another version of `turn`'s reply. With `continue_it`, the model generates on from `text`."""
        if not text.strip():
            raise InputError("The edited reply is empty. Type some text, or press Retry to generate a new reply.")
        reply = Reply(turn.reply.seed, text, typed_length=len(text), running=False)
        reply.reply_format = turn.reply.reply_format
        if reply.parts().is_thinking and not turn.reply.parts().is_thinking:  # The user deleted the thought.
            reply.reply_format = replace(reply.reply_format, begins_thinking=False)
        if continue_it:
            self.start_reply(turn.parent.parent, turn.parent, reply, check_memory)
        else:
            self._insert(turn.parent.parent, turn.parent, reply)

    def resume(self, turn: Turn, check_memory: bool = True) -> None:
        """Continues the chat's stopped or cut-off last reply. If the model has changed, a copy is continued instead."""
        reply, model = turn.reply, self.host.model
        if turn is not self.conversation.last or not reply.can_continue:
            return
        if self.host.is_opening or (
            model and reply.origin.fingerprint and not reply.origin.has_same_model(model.origin)
        ):
            prefix = Reply(reply.seed, reply.text, token_ids=reply.token_ids, origin=reply.origin)
            prefix.typed_length, prefix.forced, prefix.notices = reply.typed_length, reply.forced, reply.notices
            prefix.given_length = reply.given_length
            self.start_reply(turn.parent.parent, turn.parent, prefix, check_memory)
            return
        self.settings.validated_params()
        validate = partial(self._validate, turn, check_memory, all_samples=False, count_prefix=False)
        submit = self._validate_then_stop(turn, validate)
        with self.chat.changing() as conversation:
            if turn is not conversation.last or not reply.can_continue:  # Another browser tab has acted meanwhile.
                return
            start = self._prepare(turn, submit, validate)
        start()

    def copy_to_new_chat(self, shown: Turn, versions: Sequence[Turn]) -> Turn:
        """Copies a prompt's alternative replies (`versions`) into a new chat, and returns the copy of `shown`."""
        self.switch_to(self.backend.chats.new(Conversation(seed=shown.reply.seed)))
        copies = {}
        for turn in versions:
            reply = replace(turn.reply, scores=dict(turn.reply.scores), beams=list(turn.reply.beams))
            copies[turn] = self._insert(None, turn.parent, reply)
        self.chat.choose(copies[shown])
        return copies[shown]

    def undo(self, turn: Turn) -> None:
        """Stops generating and removes `turn` from the chat. Does nothing if `turn` is no longer the last turn."""
        if turn is self.conversation.last:
            self.stop()
            if turn is self.conversation.last and not self.is_replying:
                self.chat.remove(turn)

    def prefill_history(self) -> Job | None:
        """If the model is idle, prefills the KV cache with the chat so far, so that the next reply starts sooner."""
        model, last = self.host.model, self.conversation.last
        if last and model and model.is_idle:
            # Any error will come up again, and be shown, when the message is sent.
            with suppress(EngineError):
                messages = last.messages_followed_by(Message.of("user", ""))
                request = Prefill(
                    params=self.settings.params, messages=messages, may_drop_turns=True, owner=self.session.owner
                )
                self._prefill_job = self.session.sessions.without_lock(lambda: model.submit(request))
        return self._prefill_job

    def stop(self, *, wait: bool = True) -> None:
        if self._prefill_job:
            self._prefill_job.cancel()
        super().stop(wait=wait)

    def leave(self) -> None:
        """Stops the replies that this browser tab started, except in chats that another browser tab has open."""
        watched = [other[CurrentChat].chat for other in self.session.sessions.all() if other.page]
        for chat in self.backend.chats.replying_chats():
            if chat.reply_task and chat.reply_task.owner == self.session.owner and chat not in watched:
                chat.reply_task.cancel()

    def _insert(self, previous: Node | None, user: UserMessage, reply: Reply) -> Turn:
        with self.chat.changing() as conversation:
            turn = conversation.add(previous, user, reply)
            self.chat.show(turn)
            self.chat.save(turn)
        return turn
