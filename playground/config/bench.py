"""The state of the bench: the Config tab's panel for inspecting a reply's tokens and regenerating from any one."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from engine import InputError
from engine.bench.speculation import SpeculationStats
from engine.bench.what_if import Prediction, TokenChoice
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.reply import Reply
from engine.core.requests.request import Rescore
from engine.core.tokens import Logits
from engine.experiments.batching import for_one_reply
from engine.sampling.logprobs import score_token
from engine.text.tokenizer import Tokenizer
from playground.chat.controller import ChatController
from playground.chat.current_chat import CurrentChat
from playground.chat.reply_task import PAGE_RECORDING, ReplyTask, typed_token_count
from playground.config.bench_chat import BenchChat
from playground.config.panels import PANEL, REPLY
from playground.config.what_if import WhatIf
from playground.settings.settings import Settings
from playground.store.attachments import Attachment
from playground.store.conversation import Turn, UserMessage
from playground.store.recents import remembered
from playground.web.session import Session, SessionState

# The default selection is the least certain of a reply's first tokens, where the sliders have the most visible effect.
_AUTO_SELECT_TOKENS = 24


class Bench(SessionState):
    """Tracks which reply and token the Config tab shows. It switches to the Chat tab's last reply when that changes."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._settings = session[Settings]
        self._current_chat, self._bench_chat = session[CurrentChat], session[BenchChat]
        self._last_chat_turn: Turn | None = None
        self._shown: Turn | None = None
        self._selected: int | None = None
        self._rebuilding: ReplyTask | None = None
        self._last_attempt: object = None
        self._speculation: tuple[object, SpeculationStats | None] = None, None
        self.rescored: Reply | None = None
        # Turns are numbered by the clock, so this restores the shown reply unless the chat has a later one.
        stored = self._bench_chat.conversation.find(session.record.bench_turn)
        last = self._current_chat.conversation.last
        if stored and not (last and last.number > stored.number):
            self._last_chat_turn, self._shown = last, stored

    def update_record(self) -> None:
        self.session.record.bench_turn = self._shown.number if self._shown else 0

    @property
    def turn(self) -> Turn | None:
        last = self._current_chat.conversation.last
        is_gone = self._shown is not None and self._shown not in self._controller_of(self._shown).conversation.nodes
        if last is not self._last_chat_turn or is_gone:
            self._last_chat_turn, self._shown, self._selected = last, last, None
        return self._shown

    @property
    def is_busy(self) -> bool:
        return self._current_chat.is_replying or self._bench_chat.is_replying or self.is_rebuilding

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuilding is not None and self._rebuilding.running

    @property
    def state(self) -> tuple[object, ...]:
        """Returns a key that changes whenever the shown reply, its cached logits or the loaded model change."""
        reply = turn.reply if (turn := self.turn) else Reply()
        return turn, reply.running, len(reply.tokens), self.is_rebuilding, self._rebuilding, id(self.host.model)

    def position(self, reply: Reply) -> int:
        """Returns the position of the token that the user selected in the reply, or else of a default token."""
        last = max(0, len(reply.tokens) - 1)
        if self._selected is not None:
            return min(self._selected, last)
        if reply.beams or reply.running:
            return last
        first = typed_token_count(reply)
        end = min(last + 1, first + _AUTO_SELECT_TOKENS)
        scores = [reply.scores[at] for at in range(first, end) if at in reply.scores]
        least_sure = min(scores, key=lambda score: score.top_logprobs[0][1] if score.top_logprobs else 0, default=None)
        return least_sure.position if least_sure else 0

    def versions(self, turn: Turn) -> list[Turn]:
        """Returns all replies to the same user message as `turn`, but not replies to edits of that message."""
        return [other for other in self._controller_of(turn).conversation.turns if other.parent is turn.parent]

    def find(self, number: int) -> Turn:
        if turn := self._current_chat.conversation.find(number) or self._bench_chat.conversation.find(number):
            return turn
        raise InputError("That reply no longer exists. Choose another reply.")

    def tokenizer(self, reply: Reply) -> Tokenizer | None:
        model = self.host.model
        if model and self.has_model_of(reply):
            return model.tokenizer
        file = reply.prompt.tokenizer_file if reply.prompt else None
        return self.backend.logit_cache.tokenizer(file) if file and file.is_file() else None

    def has_model_of(self, reply: Reply) -> bool:
        model = self.host.model
        return model is not None and model.origin.has_same_model(reply.origin)

    def what_if(self, turn: Turn, pause: Callable[[], object] = lambda: None) -> WhatIf | None:
        reply = turn.reply
        if reply.running or not (reply.prompt and reply.started and (tokenizer := self.tokenizer(reply))):
            return None
        return WhatIf(turn, reply.prompt, tokenizer, self._cached_logits(reply), pause)

    def speculation(self, turn: Turn) -> SpeculationStats | None:
        """Returns which tokens of a finished reply speculative decoding drafted, or would have. Caches the result."""
        if self._speculation[0] != (key := (turn, self.state, turn.reply.prompt)):
            what_if = self.what_if(turn)
            self._speculation = key, what_if.speculation() if what_if else None
        return self._speculation[1]

    def choice(self, turn: Turn) -> TokenChoice | None:
        what_if = self.what_if(turn)
        return what_if.choice(self._settings.params, self.position(turn.reply)) if what_if else None

    def prediction(self, turn: Turn) -> Prediction | None:
        what_if = self.what_if(turn)
        return what_if.prediction(self._settings.params) if what_if else None

    def show(self, turn: Turn | None, position: int | None = None) -> None:
        self._last_chat_turn, self._shown, self._selected = self._current_chat.conversation.last, turn, position
        self.session.fields[PANEL] = REPLY

    def show_version(self, turn: Turn) -> None:
        """Shows a reply. A prompt that was run on the Config tab will be opened with this version again."""
        if self._controller_of(turn) is self._bench_chat:
            self._bench_chat.chat.choose(turn)
        self.show(turn)

    def pick(self, position: int) -> None:
        self._selected = max(0, position)

    def run(self, text: str, attachments: Sequence[Attachment] = (), *, check_memory: bool = True) -> None:
        self.run_conversation(UserMessage.from_text(text, attachments), None, check_memory)

    def run_conversation(self, last: UserMessage, seed: int | None, check_memory: bool = True) -> Turn:
        """Starts and shows a reply to the user message `last`. Its ancestors, via `parent`, are the chat history."""
        self._stop_rebuilding()
        turn = self._bench_chat.run(last, seed, check_memory)
        self.show(turn)
        return turn

    def regenerate(self, turn: Turn) -> None:
        """Generates a new version of a reply, starting at the first token that the current settings would change."""
        prediction, reply = self.prediction(turn), turn.reply
        if prediction and prediction.position:
            return self._branch(turn, prediction.position, ())
        if self._settings.params.num_beams > 1 and len(reply.forced) > typed_token_count(reply):
            return self._branch(turn, max(reply.forced) + 1, ())  # The search starts again after the picked tokens.
        self._stop_rebuilding()
        typed, start = reply.text[: reply.typed_length], self._settings.params.reply_start
        # Keep text that the user edited into the reply, but replace an old reply_start with the current one.
        start = start if reply.params and typed == reply.params.reply_start else typed
        fresh = Reply(reply.seed, start, sample=reply.sample, typed_length=len(start))
        selected = None if self._settings.params.num_beams > 1 else 0
        return self.show(self._controller_of(turn).branch(turn, fresh), selected)

    def force(self, turn: Turn, position: int, token_ids: Sequence[int]) -> None:
        if not token_ids:
            raise InputError("Type the text that the reply should continue with, including any leading space.")
        self._branch(turn, min(position, len(turn.reply.token_ids)), token_ids)

    def use_in_chat(self, turn: Turn) -> None:
        """Shows a turn on the Chat tab. A prompt that was run on the Config tab is copied into a new chat."""
        if self._controller_of(turn) is self._current_chat:
            self._current_chat.chat.choose(turn)
        elif turn.parent.parent or turn.parent.is_framed:
            raise InputError("A prompt with earlier messages or case columns cannot be copied to a chat. Use Export.")
        else:
            self._bench_chat.stop()
            turn = self._current_chat.copy_to_new_chat(turn, self.versions(turn))
        self.show(turn, self._selected)

    def open_model_of(self, reply: Reply) -> None:
        origin, host = reply.origin, self.host
        options = remembered(replace(host.model.options if host.model else LoadOptions(""), model=origin.source))
        host.open(replace(options, provider=origin.provider, precision=origin.precision))

    def stop(self) -> None:
        """Stops generating the shown reply and any prompt run on the Config tab, and stops recomputing logits."""
        self._stop_rebuilding(wait=False)
        self._bench_chat.stop(wait=False)
        if (turn := self.turn) and turn.reply.running:
            self._controller_of(turn).stop(wait=False)

    def leave(self) -> None:
        self._stop_rebuilding(wait=False)

    def rebuild_logits(self) -> None:
        """Recomputes the shown reply's logits in the background, if those around the selected token are not cached."""
        turn, cache = self.turn, self.backend.logit_cache
        if not turn or self.is_busy or not turn.reply.tokens or not self.has_model_of(turn.reply):
            return
        reply, tokens, position = turn.reply, turn.reply.tokens, self.position(turn.reply)
        room = cache.capacity_in_tokens(reply.prompt) if reply.prompt else len(tokens)
        first = 0 if position < room else position - room // 2
        wanted = self._cached_logits(reply)[first : min(first + room, len(tokens))]
        attempt, given = (reply, len(tokens), first, self._selected), typed_token_count(reply)
        # Do not repeat an attempt that failed or was stopped.
        is_scored = all(at in reply.scores for at in range(first, min(first + room, len(tokens))) if at >= given)
        is_complete = all(row is not None for row in wanted) and (is_scored or bool(reply.beams))
        if not reply.params or is_complete or self._last_attempt == attempt:
            return
        self._last_attempt, start = attempt, reply.token_ids[: first + room]
        request = Rescore(
            params=for_one_reply(reply.params),
            messages=turn.messages(),
            is_framed=turn.parent.is_framed,
            may_drop_turns=True,
            reply=start,
            already_drawn=len(start) - min(len(start), reply.start_length - reply.already_drawn),
            given_length=reply.given_length,
            recording=PAGE_RECORDING,
            owner=self.session.owner,
        )
        model, rescored = self.host.current(), Reply(token_ids=start)

        def rebuild(task: ReplyTask) -> None:
            try:
                task.read_job(task.adopt(model.submit(request, [rescored])), cache, first)
            finally:
                reply.prompt = rescored.prompt or reply.prompt
                reply.scores = {at: score for at, score in rescored.scores.items() if at < len(start)} | reply.scores

        self.rescored, task = rescored, ReplyTask("Config tab: recomputing probabilities", request.owner, rescored)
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
        prefix_text = model.tokenizer.decode(source.token_ids[:position])
        prefix = Reply(
            source.seed,
            token_ids=(*source.token_ids[:position], *forced),
            scores=scores,
            forced=(*(at for at in source.forced if at < position), *range(position, position + len(forced))),
            typed_length=min(source.typed_length, len(prefix_text)),
            given_length=source.given_length if source.given_length <= position else 0,
            sample=source.sample,
            origin=source.origin,
            params=source.params,
            prompt=source.prompt,
        )
        self._stop_rebuilding()
        self.show(self._controller_of(turn).branch(turn, prefix), position)

    def _cached_logits(self, reply: Reply) -> list[Logits | None]:
        if not (reply.prompt and reply.params):
            return [None] * (len(reply.tokens) + 1)
        return self.backend.logit_cache.for_reply(reply.prompt, reply.params, reply.tokens)

    def _stop_rebuilding(self, *, wait: bool = True) -> None:
        if task := self._rebuilding:
            task.cancel()
            if wait:
                self.session.sessions.wait_for(task)

    def _controller_of(self, turn: Turn) -> ChatController:
        return self._bench_chat if turn in self._bench_chat.conversation.nodes else self._current_chat
