"""Adds a message to a chat and starts its reply. A rejected request raises EngineError and adds nothing."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from engine import GeneratorParams, InputError
from engine.core.notices import Code, Notice
from engine.core.requests.reply import Reply
from engine.core.requests.request import Generate
from engine.experiments.batching import for_one_reply
from engine.generation.job import Job
from engine.handle import ModelHandle
from engine.text.framing import encode_reply_start
from playground.chat.reply_task import PAGE_RECORDING, ReplyTask, typed_token_count
from playground.settings.settings import Settings, seed_for
from playground.store.chats import Chat
from playground.store.conversation import Conversation, Node, Turn, UserMessage
from playground.store.records import INTERRUPTED_ERROR
from playground.web.session import Session, SessionState

Submit = Callable[[], Job]


class PicturesUnsupportedError(InputError):
    """The message has a picture, but the loaded model is text-only."""


class ChatController(SessionState):
    """Starts and stops replies in a chat, with a browser tab's settings."""

    task_label = "Chat"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.settings = session[Settings]
        self._chat = self.backend.chats.new()

    @property
    def chat(self) -> Chat:
        return self._chat

    @property
    def conversation(self) -> Conversation:
        return self.chat.conversation

    @property
    def is_replying(self) -> bool:
        return self.chat.is_replying

    def start_reply(
        self, previous: Node | None, user: UserMessage, reply: Reply | None = None, check_memory: bool = True
    ) -> Turn:
        """Adds the user's message after `previous`, starts generating its reply, and shows the new turn."""
        if not (user.message.content.strip() or user.message.pictures or user.message.results):
            raise InputError("The message is empty. Type something, or attach a file.")
        return self._add(previous, user, reply or self.new_reply(self.conversation.seed), check_memory, show=True)

    def new_reply(self, seed: int) -> Reply:
        start = self.settings.params.reply_start
        return Reply(seed, start, typed_length=len(start))

    def branch(self, turn: Turn, prefix: Reply) -> Turn:
        """Starts generating another reply to `turn`'s message from the partial reply `prefix`, without showing it."""
        return self._add(turn.parent.parent, turn.parent, prefix, check_memory=True, show=False)

    def stop(self, *, wait: bool = True) -> None:
        if task := self.chat.reply_task:
            task.cancel()
            if wait:
                self.session.sessions.wait_for(task)

    def _add(self, previous: Node | None, user: UserMessage, reply: Reply, check_memory: bool, *, show: bool) -> Turn:
        chat, params = self.chat, self.settings.validated_params()
        is_new_beam_search = params.num_beams > 1 and len(reply.token_ids) == typed_token_count(reply)
        planned = Turn(0, replace(user, parent=previous), reply)
        validate = partial(
            self._validate, planned, check_memory, all_samples=show or is_new_beam_search, count_prefix=not show
        )
        submit = self._validate_then_stop(planned, validate)
        with chat.changing() as conversation:
            if chat.is_deleted or (isinstance(previous, Turn) and previous not in conversation.nodes):
                raise InputError("The chat was changed in another browser tab just now. Try again.")
            turn = conversation.add(previous, user, reply)
            try:
                start = self._prepare(turn, submit, validate)
            except Exception:
                conversation.remove(turn)
                raise
            if show:
                chat.show(turn)
            chat.save(turn)
        start()
        return turn

    def _validate_then_stop(self, turn: Turn, validate: Callable[[], Submit]) -> Submit | None:
        """Validates a turn's request, and only then stops the chat's running reply, which a refusal leaves running.

        Returns None if the request must wait for a model. Other browser tabs are not held up meanwhile.
        """
        chat, needs_vision = self.chat, bool(turn.parent.message.pictures)
        while True:
            version, was_replying = chat.version, chat.is_replying
            submit = None if self.host.reason_to_wait(needs_vision) else self.session.sessions.without_lock(validate)
            self.stop()
            if chat.version == version and not was_replying:  # Otherwise the prompt may have changed.
                return submit

    def _validate(self, turn: Turn, check_memory: bool, *, all_samples: bool, count_prefix: bool) -> Submit:
        """Validates the request for a turn's reply, and returns a function that submits it.

        `all_samples` asks for every sample or beam instead of one. With `count_prefix`, tokens that the model already
        generated for this reply count against max_new_tokens.
        """
        model, settings, reply = self.host.current(), self.settings, turn.reply
        if turn.parent.message.pictures and not model.folder.vision:
            raise PicturesUnsupportedError(f"{model.name} cannot see pictures.")
        params = turn.adapt(settings.params).replace(random_seed=seed_for(settings.params, reply))
        if params.reply_start and not (reply.text or reply.token_ids):
            params = params.replace(reply_start="")  # The option was set while this reply waited for a model.
        # Token ids are valid only for the model that made them, so any other model is given the text.
        same_model = reply.origin.has_same_model(model.origin)
        request = Generate(
            params=params if all_samples else for_one_reply(params),
            messages=turn.messages(),
            is_framed=turn.parent.is_framed,
            may_drop_turns=True,
            reply_start=reply.token_ids if same_model else reply.text,
            already_drawn=len(reply.token_ids) - typed_token_count(reply) if same_model and count_prefix else 0,
            given_length=reply.given_length,
            recording=PAGE_RECORDING,
            owner=self.session.owner,
            check_memory=check_memory,
            tensor_log=settings.tensor_log,
        )
        queue = model.validate(request)

        def submit() -> Job:
            job = queue([reply])
            if not same_model:
                _reassign_to_model(reply, job.validated.reply_start, model, request.params)
            return job

        return submit

    def _prepare(self, turn: Turn, submit: Submit | None, validate: Callable[[], Submit]) -> Callable[[], None]:
        """Submits the request for a turn's reply, and returns a function that starts the task that reads the reply.

        If `submit` is None, a model is still loading. The task then calls `validate` later, and any error shows in the
        chat.
        """
        chat, host, reply = self.chat, self.host, turn.reply
        turns, needs_vision = {reply: turn}, bool(turn.parent.message.pictures)

        def save(changed: Reply) -> None:
            if host.runner.is_closing and task.cancelled.is_set():
                changed.error, changed.was_interrupted = INTERRUPTED_ERROR, True
            chat.save(turns[changed])

        task = ReplyTask(f"{self.task_label}: {turn.title}", self.session.owner, reply, save)

        def adopt(job: Job) -> Job:
            task.adopt(job)
            with chat.changing() as conversation:
                for other in job.replies[1:]:
                    other.typed_length, other.forced, other.origin = reply.typed_length, reply.forced, reply.origin
                    turns[other] = conversation.add(turn.parent.parent, turn.parent, other)
            task.replies = job.replies
            return job

        def generate(task: ReplyTask) -> None:
            try:
                while submitted is None and (waiting := host.reason_to_wait(needs_vision)):
                    reply.apply(waiting)
                    task.pause()
                task.read_job(submitted or adopt(validate()()), self.backend.logit_cache)
            finally:
                # Remove the extra samples or beams that were stopped or failed before their first token.
                task.replies, others = task.replies[:1], task.replies[1:]
                for other in others:
                    if other.token_ids or (other.finished and not task.cancelled.is_set()):
                        task.replies.append(other)
                    else:
                        chat.remove(turns[other])

        def start() -> None:
            chat.reply_task = host.runner.start(task, generate)

        submitted = adopt(submit()) if submit else None
        reply.running, reply.error, reply.finished = True, "", None
        return start


def _reassign_to_model(reply: Reply, token_ids: tuple[int, ...], model: ModelHandle, params: GeneratorParams) -> None:
    """Replaces a reply's tokens with `model`'s tokens for the same text. User-typed ones are marked as not sampled."""
    if reply.origin.model and len(reply.text) > reply.typed_length:
        ending = reply.text[-30:].strip()
        text = f"{reply.origin.model} wrote this reply up to “{ending}”, and {model.name} continued it."
        reply.notices += (Notice(Code.OTHER_MODEL, text),)
    typed = encode_reply_start(model.tokenizer, reply.text[: reply.typed_length], params)
    reply.token_ids, reply.origin, reply.scores = token_ids, model.origin, {}
    reply.forced = tuple(range(min(len(typed), len(token_ids))))
