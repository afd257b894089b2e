"""Runs the Config tab's prompts, and stores each with all the versions of its reply."""

import hashlib
import json
from contextlib import suppress
from uuid import uuid4

from engine import EngineError
from playground.chat.controller import ChatController
from playground.store.chat_store import BENCH_PREFIX, ChatDeletedError
from playground.store.chats import Chat
from playground.store.conversation import Conversation, Turn, UserMessage
from playground.store.records import MessageRecord
from playground.web.session import Session


class BenchChat(ChatController):
    """Controls the chat of the prompt that was last run or opened on the Config tab. Equal prompts share one chat."""

    task_label = "Config tab"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        with suppress(EngineError):  # The list of earlier prompts reports a damaged store.
            if key := session.record.bench_chat:
                self._chat = self.backend.chats.open(key)

    @property
    def chat(self) -> Chat:
        if self._chat.is_deleted:
            self._chat = self.backend.chats.new()
        return self._chat

    def update_record(self) -> None:
        self.session.record.bench_chat = self._chat.key if self._chat.conversation.last else ""

    def open(self, key: str) -> Turn | None:
        """Switches to an earlier prompt, and returns the version of its reply that was last shown."""
        chat = self.backend.chats.open(key)
        if chat is not self.chat:
            self.leave()
        self._chat = chat
        return chat.conversation.last

    def run(self, last: UserMessage, seed: int | None, check_memory: bool) -> Turn:
        """Starts a reply to `last` and its ancestors. Without a `seed`, a prompt keeps the one that it first had."""
        earlier = self.chat
        self._chat = self._chat_for(last)
        try:
            stored = next((turn.parent for turn in self.conversation.turns), None)
            history = [node for node in last.lineage()[:-1] if isinstance(node, UserMessage)]
            previous = stored.parent if stored else self.conversation.add_history(history)
            reply = self.new_reply(self.conversation.seed if seed is None else seed)
            turn = self.start_reply(previous, last, reply, check_memory)
        except Exception:
            self._chat = earlier
            raise
        if earlier is not self._chat:
            self._stop_own_reply(earlier)
        return turn

    def leave(self) -> None:
        self._stop_own_reply(self._chat)

    def _stop_own_reply(self, chat: Chat) -> None:
        if chat.reply_task and chat.reply_task.owner == self.session.owner:
            chat.reply_task.cancel()

    def _chat_for(self, last: UserMessage) -> Chat:
        records = [MessageRecord.of(node.message, is_framed=last.is_framed).model_dump() for node in last.lineage()]
        key = BENCH_PREFIX + hashlib.sha256(json.dumps(records).encode()).hexdigest()[:32]
        try:
            if (chat := self.backend.chats.open(key)).conversation.turns:
                return chat
        except ChatDeletedError:
            pass
        except EngineError:  # What is stored under that key cannot be read, and must stay as it is.
            key = BENCH_PREFIX + uuid4().hex
        return self.backend.chats.new(Conversation(key, self.conversation.seed))
