"""What a user can do to a chat. Each action either happens, or raises InputError and changes nothing."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from engine import InputError
from engine.search.draw import new_seed
from engine.worker.client import WorkerClient
from playground.attachments import Attachment, attach
from playground.conversation import Conversation, Turn
from playground.replying import Replying
from playground.settings import Settings

# How long a sender waits to hear of a refusal, so that the text can stay in the box. A later one shows in the chat.
_REFUSAL_SECONDS = 3


class Chat:
    def __init__(self, client: WorkerClient, settings: Settings) -> None:
        self._client = client
        self._settings = settings
        self._replying: Replying | None = None
        self._attached: dict[str, Attachment] = {}
        self._cleared: Conversation | None = None
        self._refused: Callable[[bool], None] | None = None
        self.lock = threading.Lock()
        self.conversation = Conversation()
        self.editing: tuple[Turn, str] | None = None

    @property
    def is_replying(self) -> bool:
        last = self.conversation.last
        return last is not None and last.reply.running

    @property
    def can_restore(self) -> bool:
        return self._cleared is not None and not self.conversation.turns

    def attachments(self, uploads: Sequence[str]) -> tuple[Attachment, ...]:
        """Decodes each upload once, however often it is previewed."""
        attached = self._attached = {upload: self._attached.get(upload) or attach(upload) for upload in uploads}
        return tuple(attached[upload] for upload in uploads)

    def send(self, text: str, uploads: Sequence[str] = ()) -> None:
        self._begin(self.conversation.last, text, self.attachments(uploads))

    def retry(self, turn: Turn) -> None:
        self.conversation.seed = new_seed()
        self._begin(turn.parent, turn.text, turn.attachments)

    def edit(self, turn: Turn, text: str) -> None:
        self.editing = (turn, text)
        self._begin(turn.parent, text, turn.attachments)

    def resume(self, turn: Turn, check_memory: bool = True) -> None:
        if turn is self.conversation.last and turn.reply.can_continue:
            finished = turn.reply.finished
            try:
                self._reply_to(turn, check_memory)
            except InputError:
                turn.reply.error, turn.reply.finished = "", finished
                self._refused = partial(self.resume, turn)
                raise

    def undo(self) -> Turn | None:
        """Takes back the last turn, and returns it."""
        self.stop()
        last = self.conversation.last
        self.conversation.remove_last()
        return last

    def show_version(self, turn: Turn, offset: int) -> None:
        self.stop()
        versions = self.conversation.versions(turn)
        self.conversation.visit(versions[(versions.index(turn) + offset) % len(versions)])

    def clear(self) -> None:
        self.stop()
        if self.conversation.turns:
            self._cleared, self.conversation, self.editing = self.conversation, Conversation(), None
            self._refused = None

    def restore(self) -> None:
        if self._cleared and self.can_restore:
            self.conversation, self._cleared = self._cleared, None

    def stop(self, *, wait: bool = True) -> None:
        if self._replying:
            self._replying.stop(wait=wait)

    def go_ahead(self) -> None:
        """Does what was last refused, without the memory check."""
        refused, self._refused = self._refused, None
        if refused:
            refused(False)

    def _begin(self, parent: Turn | None, text: str, attachments: tuple[Attachment, ...], check: bool = True) -> None:
        if not text.strip() and not attachments:
            raise InputError("The message is empty. Type something, or attach a picture.")
        self.stop()
        conversation, shown = self.conversation, self.conversation.path()
        try:
            self._reply_to(conversation.add(parent, text, attachments), check)
        except InputError:
            conversation.remove_last()
            for earlier in shown:
                conversation.visit(earlier)
            self._refused = partial(self._begin, parent, text, attachments)
            raise
        self.editing = None

    def _reply_to(self, turn: Turn, check_memory: bool) -> None:
        history = [message for earlier in self.conversation.history() for message in earlier.messages()]
        messages, self._refused = [*history, turn.messages()[0]], None
        replying = self._replying = Replying(self._client, self._settings, messages, turn.reply, check_memory)
        if replying.answered.wait(_REFUSAL_SECONDS) and replying.refusal:
            raise replying.refusal
