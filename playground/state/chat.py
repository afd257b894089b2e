"""What a user can do to a chat. Each action either happens, or raises InputError and changes nothing."""

import threading
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial

from engine import EngineError, InputError
from engine.core.request import MAX_MESSAGE_PICTURES, Request, require_at_most
from engine.sampling.draw import new_seed
from engine.tuning.batches import single
from engine.worker.job import Job
from engine.worker.supervisor import LoadedModel
from playground.saved.library import Library
from playground.state.attachments import Attachment, attach
from playground.state.backend import Backend
from playground.state.conversation import Conversation, Turn
from playground.state.recorder import PAGE_RECORDING, Recorder
from playground.state.reply import Reply
from playground.state.replying import Replying
from playground.state.settings import Settings

# How long a sender waits to hear of a refusal, so that the text can stay in the box. A later one shows in the chat.
_REFUSAL_SECONDS = 3


class Chat:
    """It is saved as it goes if it belongs to a browser `tab`. `unsaved` says why the last save failed."""

    def __init__(self, backend: Backend, settings: Settings, tab: str | None = None) -> None:
        self.unsaved = ""
        self._tab = tab
        self._backend = backend
        self._settings = settings
        self._replying: Replying | None = None
        self._reading_ahead: Job | None = None
        self._attached: dict[str, Attachment] = {}
        self._refused: Callable[[bool], object] | None = None
        self.lock = threading.Lock()
        self.conversation = Conversation()
        self.editing: tuple[Turn, str] | None = None

    @property
    def is_replying(self) -> bool:
        return self._replying is not None and self._replying.running

    def attachments(self, uploads: Sequence[str]) -> tuple[Attachment, ...]:
        """Decodes each upload once, however often it is previewed."""
        require_at_most(len(uploads), MAX_MESSAGE_PICTURES, "pictures in one message")
        attached = self._attached = {upload: self._attached.get(upload) or attach(upload) for upload in uploads}
        return tuple(attached[upload] for upload in uploads)

    def send(self, text: str, uploads: Sequence[str] = ()) -> None:
        self.begin(self.conversation.last, text, self.attachments(uploads))

    def read_ahead(self) -> Job | None:
        """While the user types, the model reads the last reply again as history, which the next message needs."""
        client, last = self._backend.client, self.conversation.last
        if last and client.is_idle and client.model:
            messages = Turn(0, last, "", (), Reply(0)).messages()
            self._reading_ahead = client.submit(
                Request((self._settings.params,), messages, read_only=True), self._settings
            )
        return self._reading_ahead

    def retry(self, turn: Turn) -> None:
        self.conversation.seed = new_seed()
        self.begin(turn.parent, turn.text, turn.attachments)

    def edit(self, turn: Turn, text: str) -> None:
        self.editing = (turn, text)
        self.begin(turn.parent, text, turn.attachments)

    def begin(self, parent: Turn | None, text: str, attachments: tuple[Attachment, ...], check: bool = True) -> Turn:
        if not text.strip() and not attachments:
            raise InputError("The message is empty. Type something, or attach a picture.")
        self.stop()
        turn = self.conversation.add(parent, text, attachments, Reply(self.conversation.seed))
        try:
            self._reply_to(turn, check, is_new=True)
        except InputError:
            self._remove(turn)
            self._refused = partial(self.begin, parent, text, attachments)
            raise
        self.editing = None
        self.show(turn)
        return turn

    def branch(self, turn: Turn, beginning: Reply) -> Turn:
        """Another version of a turn, which goes on from `beginning`. The chat stays on the version that it shows."""
        self.stop()
        version = self.conversation.add(turn.parent, turn.text, turn.attachments, beginning)
        try:
            self._reply_to(version, True, counts_start=True)
        except InputError:
            self._remove(version)
            raise
        return version

    def resume(self, turn: Turn, check_memory: bool = True) -> None:
        if turn is self.conversation.last and turn.reply.can_continue:
            self.stop()
            before = copy(turn.reply)
            try:
                self._reply_to(turn, check_memory)
            except InputError:
                turn.reply = before
                self._changed(self.conversation, turn)
                self._refused = partial(self.resume, turn)
                raise

    def adopt(self, turn: Turn) -> Turn:
        """Adds a copy of another chat's first turn, as another first turn of this one."""
        self.stop()
        adopted = self.conversation.add(None, turn.text, turn.attachments, copy(turn.reply))
        adopted.reply.scores = dict(turn.reply.scores)
        self.show(adopted)
        return adopted

    def undo(self) -> Turn | None:
        """Takes back the last turn, and returns it."""
        self.stop()
        if last := self.conversation.last:
            self._remove(last)
        return last

    def show(self, turn: Turn) -> None:
        self.conversation.visit(turn)
        self._changed(self.conversation, turn)

    def show_version(self, turn: Turn, offset: int) -> None:
        versions = self.conversation.versions(turn)
        self.show(versions[(versions.index(turn) + offset) % len(versions)])

    def switch_to(self, conversation: Conversation) -> None:
        self.stop()
        self.conversation, self.editing, self._refused = conversation, None, None

    def stop(self, *, wait: bool = True) -> None:
        if self._reading_ahead:
            self._backend.client.cancel(self._reading_ahead)
            if wait:
                # Or the next message would queue behind it, and hear of a refusal too late to stay in the box.
                self._reading_ahead.ended.wait()
        if self._replying:
            self._replying.stop(wait=wait)

    def go_ahead(self) -> None:
        """Does what was last refused, without the memory check."""
        refused, self._refused = self._refused, None
        if refused:
            refused(False)

    def _changed(self, conversation: Conversation, turn: Turn) -> None:
        self._store(lambda library: library.save(conversation, turn, self._tab or ""))

    def _remove(self, turn: Turn) -> None:
        self.conversation.remove(turn)
        self._store(lambda library: library.remove_turn(self.conversation, turn))

    def _store(self, change: Callable[[Library], None]) -> None:
        """A full disk must not cost the reply as well."""
        try:
            if self._tab is not None:
                change(self._backend.library)
            self.unsaved = ""
        except EngineError as error:
            self.unsaved = str(error)

    def _reply_to(self, turn: Turn, check_memory: bool, *, is_new: bool = False, counts_start: bool = False) -> None:
        conversation, reply, self._refused = self.conversation, turn.reply, None
        turns = {reply: turn}

        def another() -> Reply:
            version = conversation.add(turn.parent, turn.text, turn.attachments, Reply(reply.seed))
            turns[version.reply] = version
            return version.reply

        def request(model: LoadedModel) -> Request:
            params = self._settings.params.replace(random_seed=self._settings.seed_for(reply))
            params = params if is_new else single(params)
            # Another model's ids mean nothing to this one.
            is_own = reply.origin.fingerprint == model.origin.fingerprint
            if not is_own:
                reply.scores, reply.forced = {}, ()
            reply.start_length = len(reply.token_ids) if is_own else 0
            reply.already_drawn = reply.start_length if counts_start else 0
            return Request(
                (params,),
                turn.messages(),
                reply_start=reply.token_ids if is_own else reply.text,
                already_drawn=reply.already_drawn,
                recording=PAGE_RECORDING,
                check_memory=check_memory,
                tensor_log=self._settings.tensor_log,
            )

        recorder = Recorder(
            self._backend, [reply], another, lambda changed: self._changed(conversation, turns[changed])
        )
        replying = Replying(self._backend.client, self._settings, request, recorder, bool(turn.attachments))
        self._replying = replying
        if replying.answered.wait(_REFUSAL_SECONDS) and replying.refusal:
            raise replying.refusal
