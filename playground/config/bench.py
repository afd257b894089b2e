"""The bench beside the sliders: one reply, one token of it, and the branches that grow from there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from engine import InputError
from engine.bench.speculation import SpeculationStats
from engine.bench.what_if import Choice, Prediction
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.reply import Reply
from engine.core.requests.request import Rescore
from engine.core.tokens import Logits
from engine.experiments.batching import single
from engine.sampling.logprobs import score_token
from engine.text.tokenizer import Tokenizer
from playground.chat.chatting import Chatting
from playground.chat.replying import PAGE_RECORDING, Replying, typed_tokens
from playground.chat.writing import Writing
from playground.config.what_if import WhatIf
from playground.settings.settings import Settings
from playground.store.attachments import Attachment
from playground.store.chats import Chat
from playground.store.conversation import Turn, UserMessage
from playground.web.session import Session, SessionState

# A first look goes to the least certain of this many tokens, where the sliders have most to show.
_FIRST_LOOK_TOKENS = 24


class Scratch(Writing):
    """The prompts that are run on the bench, in a chat that is not saved."""

    title = "Bench"

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chat = Chat(None)

    @property
    def chat(self) -> Chat:
        return self._chat


class Bench(SessionState):
    """It shows the open chat's last reply whenever that changes."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings, self._chatting, self._scratch = session[Settings], session[Chatting], session[Scratch]
        self._chats_last: Turn | None = None
        self._shown: Turn | None = None
        self._picked: int | None = None
        self._rebuilding: Replying | None = None
        self._rebuilt_for: object = None
        self._guesses: tuple[object, SpeculationStats | None] = None, None
        self.rebuilt: Reply | None = None

    @property
    def turn(self) -> Turn | None:
        last = self._chatting.conversation.last
        is_gone = self._shown is not None and self._shown not in self._owner(self._shown).conversation.nodes
        if last is not self._chats_last or is_gone:
            self._chats_last, self._shown, self._picked = last, last, None
        return self._shown

    @property
    def is_busy(self) -> bool:
        return self._chatting.is_replying or self._scratch.is_replying or self.is_rebuilding

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuilding is not None and self._rebuilding.running

    @property
    def state(self) -> tuple[object, ...]:
        """Differs whenever the shown reply, or what is known of it, does."""
        reply = turn.reply if (turn := self.turn) else Reply()
        return turn, reply.running, len(reply.tokens), self.is_rebuilding, self._rebuilding, id(self.host.model)

    def position(self, reply: Reply) -> int:
        last = max(0, len(reply.tokens) - 1)
        if self._picked is not None:
            return min(self._picked, last)
        if reply.beams or reply.running:
            return last
        first = typed_tokens(reply)
        scores = [
            reply.scores[at] for at in range(first, min(last + 1, first + _FIRST_LOOK_TOKENS)) if at in reply.scores
        ]
        least_sure = min(scores, key=lambda score: score.top_logprobs[0][1] if score.top_logprobs else 0, default=None)
        return least_sure.position if least_sure else 0

    def versions(self, turn: Turn) -> list[Turn]:
        """The replies to the very same message."""
        return [other for other in self._owner(turn).conversation.turns if other.parent is turn.parent]

    def find(self, number: int) -> Turn | None:
        return self._chatting.conversation.find(number) or self._scratch.conversation.find(number)

    def tokenizer(self, reply: Reply) -> Tokenizer | None:
        model = self.host.model
        if model and self.has_model_of(reply):
            return model.tokenizer
        is_there = reply.prompt is not None and reply.prompt.tokenizer_file.is_file()
        return self.backend.kept.tokenizer(reply.prompt.tokenizer_file) if reply.prompt and is_there else None

    def has_model_of(self, reply: Reply) -> bool:
        model = self.host.model
        return model is not None and model.origin.fingerprint == reply.origin.fingerprint

    def what_if(self, turn: Turn, pause: Callable[[], object] = lambda: None) -> WhatIf | None:
        reply = turn.reply
        if reply.running or not (reply.prompt and reply.started and (tokenizer := self.tokenizer(reply))):
            return None
        return WhatIf(turn, reply.prompt, tokenizer, self._kept_logits(reply), pause)

    def guesses(self, turn: Turn) -> SpeculationStats | None:
        """Of a finished reply, worked out once."""
        if self._guesses[0] != (state := (turn, self.state, turn.reply.prompt)):
            what_if = self.what_if(turn)
            self._guesses = state, what_if.guesses() if what_if else None
        return self._guesses[1]

    def choice(self, turn: Turn) -> Choice | None:
        what_if = self.what_if(turn)
        return what_if.choice(self._settings.params, self.position(turn.reply)) if what_if else None

    def prediction(self, turn: Turn) -> Prediction | None:
        what_if = self.what_if(turn)
        return what_if.prediction(self._settings.params) if what_if else None

    def show(self, turn: Turn | None, position: int | None = None) -> None:
        self._chats_last, self._shown, self._picked = self._chatting.conversation.last, turn, position

    def pick(self, position: int) -> None:
        self._picked = max(0, position)

    def run(
        self, text: str, attachments: Sequence[Attachment] = (), *, is_raw: bool = False, check: bool = True
    ) -> None:
        self._stop_rebuilding()
        self.show(self._scratch.begin(None, UserMessage.typed(text, attachments, is_raw=is_raw), check=check))

    def run_case(self, given: UserMessage, seed: int) -> Turn:
        """`given` may follow other messages."""
        self._stop_rebuilding()
        self.show(turn := self._scratch.begin(given.parent, given, self._scratch.opening(seed)))
        return turn

    def regenerate(self, turn: Turn) -> None:
        """From the first token that the settings would change."""
        prediction, reply = self.prediction(turn), turn.reply
        if prediction and prediction.position:
            return self._branch(turn, prediction.position, ())
        self._stop_rebuilding()
        typed, start = reply.text[: reply.typed_length], self._settings.params.reply_start
        # An edit of the reply stays, and a start that came from the option follows that.
        start = start if reply.params and typed == reply.params.reply_start else typed
        fresh = Reply(reply.seed, start, sample=reply.sample, typed_length=len(start))
        return self.show(self._owner(turn).branch(turn, fresh), None if self._settings.params.num_beams > 1 else 0)

    def force(self, turn: Turn, position: int, token_ids: Sequence[int]) -> None:
        if not token_ids:
            raise InputError("There is no text to force. Type some; a leading space makes another token.")
        self._branch(turn, min(position, len(turn.reply.token_ids)), token_ids)

    def use_in_chat(self, turn: Turn) -> None:
        """A prompt that was run here begins a new chat."""
        if self._owner(turn) is self._chatting:
            self._chatting.chat.show(turn)
        elif turn.parent.is_raw:
            raise InputError("A raw prompt is not a message, so it cannot begin a chat. Export the settings instead.")
        elif turn.parent.parent or turn.parent.is_framed:
            raise InputError(
                "A case with earlier messages or columns cannot begin a chat. Export the settings instead."
            )
        else:
            self._scratch.stop()
            turn = self._chatting.adopt(turn, self.versions(turn))
        self.show(turn, self._picked)

    def open_model_of(self, reply: Reply) -> None:
        origin, host = reply.origin, self.host
        options = host.model.options if host.model else LoadOptions("")
        host.open(replace(options, model=origin.source, provider=origin.provider, precision=origin.precision))

    def stop(self) -> None:
        """What it shows."""
        self._stop_rebuilding(wait=False)
        self._scratch.stop(wait=False)
        if (turn := self.turn) and turn.reply.running:
            self._owner(turn).stop(wait=False)

    def leave(self) -> None:
        self._stop_rebuilding(wait=False)
        self._scratch.stop(wait=False)

    def rebuild_logits(self) -> None:
        """Has the model go through the shown reply again, if logits are missing that would fit under the cap."""
        turn, kept = self.turn, self.backend.kept
        if not turn or self.is_busy or not turn.reply.tokens or not self.has_model_of(turn.reply):
            return
        reply, tokens, position = turn.reply, turn.reply.tokens, self.position(turn.reply)
        room = kept.room(reply.prompt) if reply.prompt else len(tokens)
        first = 0 if position < room else position - room // 2
        wanted = self._kept_logits(reply)[first : min(first + room, len(tokens))]
        attempt = (reply, len(tokens), first, self._picked)
        # A try that failed or was stopped is not made again and again.
        if not reply.params or all(row is not None for row in wanted) or self._rebuilt_for == attempt:
            return
        self._rebuilt_for, start = attempt, reply.token_ids[: first + room]
        request = Rescore(
            params=single(reply.params),
            messages=turn.messages(),
            raw=turn.parent.is_raw,
            is_framed=turn.parent.is_framed,
            reply=start,
            already_drawn=len(start) - min(len(start), reply.start_length - reply.already_drawn),
            recording=PAGE_RECORDING,
            owner=self.session.owner,
        )
        model, rebuilt = self.host.current(), Reply(token_ids=start)

        def rebuild(task: Replying) -> None:
            try:
                task.record(task.adopt(model.submit(request, [rebuilt])), kept, keep_from=first)
            finally:
                reply.prompt = rebuilt.prompt or reply.prompt
                reply.scores = {at: score for at, score in rebuilt.scores.items() if at < len(start)} | reply.scores

        self.rebuilt, task = rebuilt, Replying("Bench: working out probabilities again", request.owner, [rebuilt])
        task.is_listed = False
        self._rebuilding = self.host.runner.start(task, rebuild)

    def _branch(self, turn: Turn, position: int, forced: Sequence[int]) -> None:
        source, model = turn.reply, self.host.current()
        if not self.has_model_of(source):
            raise InputError(f"This reply is from {source.origin.model}. Open that model again to branch from it.")
        scores = {at: score for at, score in source.scores.items() if at < position}
        what_if = self.what_if(turn)
        logits = what_if.logits[position] if what_if else None
        if forced and logits is not None and forced[0] < len(logits):
            scores[position] = score_token(logits, forced[0], position, 0, replace(PAGE_RECORDING, logits=False))
        kept_text = model.tokenizer.decode(source.token_ids[:position])
        beginning = Reply(
            source.seed,
            token_ids=(*source.token_ids[:position], *forced),
            scores=scores,
            forced=(*(at for at in source.forced if at < position), *range(position, position + len(forced))),
            typed_length=min(source.typed_length, len(kept_text)),
            sample=source.sample,
            origin=source.origin,
        )
        self._stop_rebuilding()
        self.show(self._owner(turn).branch(turn, beginning), position)

    def _kept_logits(self, reply: Reply) -> list[Logits | None]:
        if not (reply.prompt and reply.params):
            return [None] * (len(reply.tokens) + 1)
        return self.backend.kept.along(reply.prompt, reply.params, reply.tokens)

    def _stop_rebuilding(self, *, wait: bool = True) -> None:
        if self._rebuilding:
            self._rebuilding.cancel(wait=wait)

    def _owner(self, turn: Turn) -> Writing:
        return self._scratch if turn in self._scratch.conversation.nodes else self._chatting
