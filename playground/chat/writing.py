"""From a message to a reply that grows in its chat. It either begins, or raises EngineError and changes nothing."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from engine import InputError
from engine.core.requests.reply import Reply
from engine.core.requests.request import Generate
from engine.experiments.batching import single
from engine.generation.job import Job
from engine.handle import ModelHandle
from playground.chat.replying import PAGE_RECORDING, Replying, typed_tokens
from playground.settings.settings import Settings, seed_for
from playground.store.chats import Chat
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.store.records import INTERRUPTED
from playground.web.session import Session, SessionState


class BlindModelError(InputError):
    """The message has a picture, and the model cannot see."""


class Writing(SessionState, ABC):
    """Has the model write in a chat, with this tab's settings."""

    title = "Chat"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.settings = session[Settings]

    @property
    @abstractmethod
    def chat(self) -> Chat: ...

    @property
    def conversation(self) -> Conversation:
        return self.chat.conversation

    @property
    def is_replying(self) -> bool:
        return self.chat.is_replying

    def begin(self, previous: Node | None, given: UserMessage, reply: Reply | None = None, check: bool = True) -> Turn:
        """A new reply, which is shown. `check` is that of the memory."""
        if not (given.message.content.strip() or given.message.pictures or given.message.results):
            raise InputError("The message is empty. Type something, or attach a file.")
        return self._add(previous, given, reply or self.opening(self.conversation.seed), check, is_shown=True)

    def opening(self, seed: int) -> Reply:
        start = self.settings.params.reply_start
        return Reply(seed, start, typed_length=len(start))

    def branch(self, turn: Turn, beginning: Reply) -> Turn:
        """Another version of a turn, which goes on from `beginning`. The chat stays on the version that it shows."""
        return self._add(turn.parent.parent, turn.parent, beginning, True, is_shown=False)

    def stop(self, *, wait: bool = True) -> None:
        if self.chat.replying:
            self.chat.replying.cancel(wait=wait)

    def _add(self, previous: Node | None, given: UserMessage, reply: Reply, check: bool, *, is_shown: bool) -> Turn:
        chat, params = self.chat, self.settings.checked()
        self.stop()
        with chat.changing() as conversation:
            turn = conversation.add(previous, given, reply)
            is_fresh_search = params.num_beams > 1 and len(reply.token_ids) == typed_tokens(reply)
            try:
                start = self._prepare(turn, check, wants_all=is_shown or is_fresh_search, counts_start=not is_shown)
            except Exception:
                conversation.remove(turn)
                raise
            if is_shown:
                chat.show(turn)
            chat.save(turn)
        start()
        return turn

    def _prepare(self, turn: Turn, check_memory: bool, *, wants_all: bool, counts_start: bool) -> Callable[[], None]:
        """Raises a refusal at once, unless it must wait for a model. Then the refusal shows in the chat.

        `wants_all` asks for every sample or beam. With `counts_start`, tokens that the model drew before count
        against max_new_tokens.
        """
        chat, host, settings, reply = self.chat, self.host, self.settings, turn.reply
        turns, needs_vision = {reply: turn}, bool(turn.parent.message.pictures)

        def on_change(changed: Reply) -> None:
            if host.runner.is_closing and task.cancelled.is_set():
                changed.error = INTERRUPTED
            chat.save(turns[changed])

        task = Replying(f"{self.title}: {turn.title}", self.session.owner, [reply], on_change)

        def submit() -> Job:
            model = host.current()
            if needs_vision and not model.folder.vision:
                raise BlindModelError(f"{model.name} cannot see pictures.")
            params = settings.params.replace(random_seed=seed_for(settings.params, reply))
            if params.reply_start and not (reply.text or reply.token_ids):
                params = params.replace(reply_start="")  # It was set while this reply waited for a model.
            # Another model's ids mean nothing to this one.
            is_own = reply.origin.fingerprint == model.origin.fingerprint
            request = Generate(
                params=params if wants_all else single(params),
                messages=turn.messages(),
                raw=turn.parent.is_raw,
                is_framed=turn.parent.is_framed,
                reply_start=reply.token_ids if is_own else reply.text,
                already_drawn=len(reply.token_ids) - typed_tokens(reply) if is_own and counts_start else 0,
                recording=PAGE_RECORDING,
                owner=task.owner,
                check_memory=check_memory,
                tensor_log=settings.tensor_log,
            )
            job = task.adopt(model.submit(request, [reply]))
            if not is_own:
                _take_over(reply, job.order.start, model)
            with chat.changing() as conversation:
                for other in job.replies[1:]:
                    other.typed_length, other.forced, other.origin = reply.typed_length, reply.forced, reply.origin
                    turns[other] = conversation.add(turn.parent.parent, turn.parent, other)
            task.replies = job.replies
            return job

        def write(task: Replying) -> None:
            try:
                while at_once is None and (wait := host.awaited(needs_vision)):
                    reply.apply(wait)
                    task.pause()
                task.record(at_once or submit(), self.backend.kept)
            finally:
                # Further samples or beams that came to nothing.
                task.replies, others = task.replies[:1], task.replies[1:]
                for other in others:
                    if other.token_ids or (other.finished and not task.cancelled.is_set()):
                        task.replies.append(other)
                    else:
                        chat.remove(turns[other])

        def start() -> None:
            chat.replying = host.runner.start(task, write)

        at_once = None if host.awaited(needs_vision) else submit()
        reply.running, reply.error, reply.finished = True, "", None
        return start


def _take_over(reply: Reply, token_ids: tuple[int, ...], model: ModelHandle) -> None:
    """Gives a text this model's tokens. Those that the user typed count as picked by hand."""
    if reply.origin.model and reply.text[reply.typed_length :]:
        ending = reply.text[-30:].strip()
        reply.notices += (
            f"{reply.origin.model} wrote this reply up to “{ending}”, and {model.name} went on from there.",
        )
    typed = model.tokenizer.encode_text(reply.text[: reply.typed_length]) if reply.typed_length else []
    reply.token_ids, reply.origin, reply.scores = token_ids, model.origin, {}
    reply.forced = tuple(range(min(len(typed), len(token_ids))))
