"""The chats that are open in memory. Browser tabs that show the same chat share one `Chat`, which saves changes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from weakref import WeakValueDictionary

from engine import EngineError
from playground.background.tasks import Task
from playground.store.chat_store import (
    BENCH_PREFIX,
    ChatDeletedError,
    ChatStore,
    ChatSummary,
    DamagedChatError,
    as_title,
)
from playground.store.conversation import Conversation, Node, Turn
from playground.store.saver import Saveable, Saver
from playground.wording.basics import shorten

_versions = count(1)


class Chat(Saveable):
    """An open conversation, with its title and unsaved changes."""

    def __init__(self, chats: "Chats", conversation: Conversation | None = None, title: str = "") -> None:
        super().__init__(chats.saver)
        self.conversation, self.stored_title = conversation or Conversation(), title
        self.version = next(_versions)  # Changes whenever the conversation does, or another branch is shown.
        self.reply_task: Task | None = None
        self.is_deleted = False
        self._chats = chats
        self._changed: dict[Node, None] = {}
        self._removed: list[Node] = []

    @property
    def key(self) -> str:
        return self.conversation.key

    @property
    def title(self) -> str:
        first_message = next((turn.title for turn in self.conversation.turns), "")
        return self.stored_title or as_title(first_message) or "Chat"

    @property
    def label(self) -> str:
        return f"the {'replies to' if self.is_of_bench else 'chat'} “{shorten(self.title, 40)}”"

    @property
    def is_of_bench(self) -> bool:
        return self.key.startswith(BENCH_PREFIX)

    @property
    def is_replying(self) -> bool:
        return self.reply_task is not None and self.reply_task.running

    @contextmanager
    def changing(self) -> Iterator[Conversation]:
        """Locks and yields the conversation for editing, since generation threads edit it too. Does not save it."""
        with self._lock:
            try:
                yield self.conversation
            finally:
                self.version = next(_versions)

    def show(self, turn: Turn) -> None:
        with self.changing() as conversation:
            conversation.visit(turn)

    def choose(self, turn: Turn) -> None:
        """Shows a turn, and saves that choice."""
        self.show(turn)
        self.save()

    def remove(self, turn: Turn) -> None:
        with self.changing() as conversation:
            self._removed += conversation.remove(turn)
            self.save()

    def save(self, *turns: Turn) -> None:
        """Saves `turns` and any earlier unsaved changes. A failed save sets `save_error` and is retried later."""
        with self.changing():
            self._changed |= dict.fromkeys(turns)
            super().save()
            self._chats.version = next(_versions)

    def _write(self) -> None:
        if not self.is_deleted:
            changed = [node for node in self._changed if node in self.conversation.nodes]
            try:
                self._chats.store.save(self.conversation, changed, self._removed, self.title)
            except ChatDeletedError:
                self._chats.forget(self.key)
        self._changed, self._removed = {}, []


class Chats:
    def __init__(self, store: ChatStore, saver: Saver) -> None:
        self.store, self.saver = store, saver
        self.version = 0  # Changes whenever the list of chats may have changed.
        self.damaged: set[str] = set()  # The keys of the chats that failed to open.
        self._open: WeakValueDictionary[str, Chat] = WeakValueDictionary()

    @property
    def unsaved(self) -> list[Chat]:
        return [item for item in self.saver.unsaved if isinstance(item, Chat)]

    def new(self, conversation: Conversation | None = None, title: str = "") -> Chat:
        chat = Chat(self, conversation, title)
        self._open[chat.key] = chat
        return chat

    def open(self, key: str) -> Chat:
        try:
            return self._open.get(key) or self.new(self.store.load(key), self.store.title(key))
        except DamagedChatError:
            self.damaged.add(key)
            self.version = next(_versions)
            raise

    def is_open(self, key: str) -> bool:
        return key in self._open

    def replying_chats(self) -> list[Chat]:
        return [chat for chat in list(self._open.values()) if chat.is_replying]

    def listing(self, search: str = "", limit: int | None = None, *, of_bench: bool = False) -> list[ChatSummary]:
        """Lists the chats that failed to save, even if the database is unreadable, then up to `limit` that match."""
        failed = [chat for chat in self.unsaved if chat.conversation.last and chat.is_of_bench == of_bench]
        unsaved = [ChatSummary(chat.key, chat.title, time.time()) for chat in failed]
        unsaved_keys = {item.key for item in unsaved}
        try:
            stored = self.store.listing(search, None if limit is None else limit + len(unsaved), of_bench=of_bench)
            return unsaved + [item for item in stored if item.key not in unsaved_keys][:limit]
        except EngineError:
            if unsaved:
                return unsaved
            raise

    def rename(self, key: str, title: str) -> None:
        self.store.rename(key, title)
        if chat := self._open.get(key):
            chat.stored_title = as_title(title)
        self.version = next(_versions)

    def delete(self, key: str) -> None:
        """Deletes a chat. A reply that is being generated is stopped, and is not saved."""
        chat = self._open.get(key)
        with chat.changing() if chat else nullcontext():
            self.store.delete(key)
            self.forget(key)

    def reload_external_changes(self) -> None:
        """Reloads the open chats if another running copy of the app has written to the store."""
        with suppress(EngineError):
            if not self.store.was_changed_externally():
                return
            self.version = next(_versions)
            for chat in list(self._open.values()):
                if chat.conversation.nodes and not (chat.is_replying or chat.save_error):
                    self._reload(chat)

    def _reload(self, chat: Chat) -> None:
        if not (title := self.store.title(chat.key)):
            self.forget(chat.key)
            return
        chat.stored_title, stored = title, self.store.load(chat.key)
        with chat.changing() as current:
            if _stored_replies(stored) != _stored_replies(current):
                chat.conversation = stored

    def forget(self, key: str) -> None:
        """Closes a chat that has been deleted from the store, and stops any reply in it."""
        if chat := self._open.pop(key, None):
            chat.is_deleted = True
            chat.save()  # Writes nothing, but ends any warning that the chat is unsaved.
            if chat.reply_task:
                chat.reply_task.cancel()
        self.version = next(_versions)


def _stored_replies(conversation: Conversation) -> set[tuple[int, int | None]]:
    return {(turn.number, turn.stored_hash) for turn in conversation.turns}
