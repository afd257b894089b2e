"""What a user can do to a chat. Each action either happens, or raises EngineError and changes nothing."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from functools import partial

from engine import EngineError, InputError
from engine.core import MAX_MESSAGE_PICTURES, Generate, Prefill, Reply, new_seed, require_at_most
from engine.model import Job
from engine.tuning import single
from playground.attachments import Attachment, attach
from playground.conversation import Conversation, Given, Turn
from playground.saved.library import Library
from playground.state.backend import Backend
from playground.state.replying import PAGE_RECORDING, Replying
from playground.state.settings import Settings


class Chat:
    """It is saved as it goes if it belongs to a browser `tab`. `unsaved` says why the last save failed."""

    def __init__(self, backend: Backend, settings: Settings, tab: str | None = None) -> None:
        self.unsaved = ""
        self._tab = tab
        self._backend = backend
        self._settings = settings
        self.replying: Replying | None = None
        self._reading_ahead: Job | None = None
        self._attached: dict[str, Attachment] = {}
        self._refused: Callable[[bool], object] | None = None
        self.lock = threading.Lock()
        self.conversation = Conversation()
        self.editing: tuple[Turn, str] | None = None

    @property
    def is_replying(self) -> bool:
        return self.replying is not None and self.replying.is_writing

    def attachments(self, uploads: Sequence[str]) -> tuple[Attachment, ...]:
        """Decodes each upload once, however often it is previewed."""
        require_at_most(len(uploads), MAX_MESSAGE_PICTURES, "pictures in one message")
        attached = self._attached = {upload: self._attached.get(upload) or attach(upload) for upload in uploads}
        return tuple(attached[upload] for upload in uploads)

    def send(self, text: str, uploads: Sequence[str] = ()) -> None:
        self.begin(self.conversation.last, text, self.attachments(uploads))

    def read_ahead(self) -> Job | None:
        """While the user types, the model reads the last reply again as history, which the next message needs."""
        model, last = self._backend.host.model, self.conversation.last
        if last and model and model.is_idle:
            messages = Turn(0, Given.typed(0, last, "", ()), Reply()).messages()
            # What would be refused is refused when it is sent.
            with suppress(EngineError):
                request = Prefill(params=self._settings.params, messages=messages, owner=self._settings.owner)
                self._reading_ahead = model.submit(request)
        return self._reading_ahead

    def retry(self, turn: Turn) -> None:
        self.conversation.seed = new_seed()
        self.begin(turn.previous, turn.text, turn.attachments)

    def edit(self, turn: Turn, text: str) -> None:
        self.editing = (turn, text)
        self.begin(turn.previous, text, turn.attachments)

    def begin(self, previous: Turn | None, text: str, attachments: tuple[Attachment, ...], check: bool = True) -> Turn:
        if not text.strip() and not attachments:
            raise InputError("The message is empty. Type something, or attach a picture.")
        self.stop()
        turn = self.conversation.add(previous, text, attachments, Reply(self.conversation.seed))
        try:
            self._reply_to(turn, check, is_new=True)
        except EngineError:
            self.conversation.remove(turn)
            self._refused = partial(self.begin, previous, text, attachments)
            raise
        self.editing = None
        self.show(turn)
        return turn

    def branch(self, turn: Turn, beginning: Reply) -> Turn:
        """Another version of a turn, which goes on from `beginning`. The chat stays on the version that it shows."""
        self.stop()
        version = self.conversation.add(turn.previous, turn.text, turn.attachments, beginning)
        try:
            self._reply_to(version, True, counts_start=True)
        except EngineError:
            self.conversation.remove(version)
            raise
        return version

    def resume(self, turn: Turn, check_memory: bool = True) -> None:
        if turn is self.conversation.last and turn.reply.can_continue:
            self.stop()
            try:
                self._reply_to(turn, check_memory)
            except EngineError:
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
            self._remove(self.conversation, last)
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
            self._reading_ahead.cancel()
        if self.replying:
            self.replying.cancel(wait=wait)

    def go_ahead(self) -> None:
        """Does what was last refused, without the memory check."""
        refused, self._refused = self._refused, None
        if refused:
            refused(False)

    def _changed(self, conversation: Conversation, turn: Turn) -> None:
        self._store(lambda library: library.save(conversation, turn, self._tab or ""))

    def _remove(self, conversation: Conversation, turn: Turn) -> None:
        conversation.remove(turn)
        self._store(lambda library: library.remove_turn(conversation, turn))

    def _store(self, change: Callable[[Library], None]) -> None:
        """A full disk must not cost the reply as well."""
        try:
            if self._tab is not None:
                change(self._backend.library)
            self.unsaved = ""
        except EngineError as error:
            self.unsaved = str(error)

    def _reply_to(self, turn: Turn, check_memory: bool, *, is_new: bool = False, counts_start: bool = False) -> None:
        """Raises a refusal at once, unless it must wait for a model. Then the refusal shows in the chat."""
        conversation, host, reply, self._refused = self.conversation, self._backend.host, turn.reply, None
        turns, needs_vision = {reply: turn}, bool(turn.attachments)
        title = f"{'Chat' if self._tab is not None else 'Bench'}: {turn.text or 'a picture'}"
        task = Replying(
            title, self._settings.owner, [reply], lambda changed: self._changed(conversation, turns[changed])
        )

        def submit() -> Job:
            model = host.current()
            params = self._settings.params.replace(random_seed=self._settings.seed_for(reply))
            # Another model's ids mean nothing to this one.
            is_own = reply.origin.fingerprint == model.origin.fingerprint
            request = Generate(
                params=params if is_new else single(params),
                messages=turn.messages(),
                reply_start=reply.token_ids if is_own else reply.text,
                already_drawn=len(reply.token_ids) if is_own and counts_start else 0,
                recording=PAGE_RECORDING,
                owner=task.owner,
                check_memory=check_memory,
                tensor_log=self._settings.tensor_log,
            )
            job = task.adopt(model.submit(request, [reply]))
            for other in job.replies[1:]:
                turns[other] = conversation.add(turn.previous, turn.text, turn.attachments, other)
            task.replies = job.replies
            return job

        def write(task: Replying) -> None:
            try:
                while at_once is None and (wait := host.awaited(needs_vision)):
                    reply.apply(wait)
                    task.pause()
                task.record(at_once or submit(), self._backend.kept)
            finally:
                # Further samples or beams that came to nothing.
                task.replies, others = task.replies[:1], task.replies[1:]
                for other in others:
                    if other.token_ids or (other.finished and not task.cancelled.is_set()):
                        task.replies.append(other)
                    else:
                        self._remove(conversation, turns[other])

        at_once = None if host.awaited(needs_vision) else submit()
        reply.running, reply.error = True, ""
        self.replying = host.runner.start(task, write)
