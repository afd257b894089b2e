"""The bench beside the sliders: one reply, one token of it, and what the present settings would make of both."""

from collections.abc import Sequence
from dataclasses import replace

from engine import GeneratorParams, InputError
from engine.core import LoadOptions, Logits, PromptInfo, Reply, Rescore, TokenScore, prompt_values, refuse_conflicts
from engine.tuning import Choice, Prediction, Tokenizer, TokenSequence, choice_at, predict, score_token, single
from playground.conversation import Turn
from playground.state.backend import Backend
from playground.state.chat import Chat
from playground.state.replying import PAGE_RECORDING, Replying
from playground.state.settings import Settings

# A first look goes to the least certain of this many tokens, where the sliders have most to show.
_FIRST_LOOK_TOKENS = 24


class Bench:
    """Prompts that are run here go to a scratch chat. It shows the real chat's last reply whenever that changes."""

    def __init__(self, backend: Backend, settings: Settings, chat: Chat) -> None:
        self._backend, self._settings, self._chat = backend, settings, chat
        self._scratch = Chat(backend, settings)
        self._chats_last: Turn | None = None
        self._shown: Turn | None = None
        self._picked: int | None = None
        self._rebuilding: Replying | None = None
        self._rebuilt_for: object = None
        self.rebuilt: Reply | None = None

    @property
    def turn(self) -> Turn | None:
        last = self._chat.conversation.last
        is_gone = self._shown is not None and self._shown not in self._owner(self._shown).conversation.turns
        if last is not self._chats_last or is_gone:
            self._chats_last, self._shown, self._picked = last, last, None
        return self._shown

    @property
    def is_busy(self) -> bool:
        return self._chat.is_replying or self._scratch.is_replying or self.is_rebuilding

    @property
    def tasks(self) -> tuple[Replying | None, ...]:
        return self._scratch.replying, self._rebuilding

    @property
    def is_rebuilding(self) -> bool:
        return self._rebuilding is not None and self._rebuilding.running

    def position(self, reply: Reply) -> int:
        last = max(0, len(reply.tokens) - 1)
        if self._picked is not None:
            return min(self._picked, last)
        if reply.beams or reply.running:
            return last
        scores = [reply.scores[at] for at in range(min(last + 1, _FIRST_LOOK_TOKENS)) if at in reply.scores]
        return (
            min(scores, key=lambda score: score.top_logprobs[0][1] if score.top_logprobs else 0).position
            if scores
            else 0
        )

    def versions(self, turn: Turn) -> list[Turn]:
        """The replies to the very same message."""
        return [other for other in self._owner(turn).conversation.turns if other.parent is turn.parent]

    def tokenizer(self, reply: Reply) -> Tokenizer | None:
        model = self._backend.host.model
        if model and self.has_model_of(reply):
            return model.tokenizer
        is_there = reply.prompt is not None and reply.prompt.tokenizer_file.is_file()
        return self._backend.kept.tokenizer(reply.prompt.tokenizer_file) if reply.prompt and is_there else None

    def has_model_of(self, reply: Reply) -> bool:
        model = self._backend.host.model
        return model is not None and model.origin.fingerprint == reply.origin.fingerprint

    def choice(self, reply: Reply) -> Choice | None:
        position, tokens = self.position(reply), reply.tokens
        logits = self._logits(reply, tokens)[position]
        row = self._row(reply) if tokens and logits is not None else None
        return choice_at(row, tokens[:position], logits, tokens[position]) if row and logits is not None else None

    def prediction(self, turn: Turn) -> Prediction | None:
        reply, params = turn.reply, self._settings.params
        refuse_conflicts(params)
        if reply.running or not (row := self._row(reply)):
            return None
        if params.num_beams > 1 or self._alters_prompt(turn, params):
            is_same = reply.params is not None and reply.params.replace(random_seed=params.random_seed) == params
            return Prediction("same", len(reply.tokens)) if is_same else Prediction("unknown", 0)
        return predict(row, reply.tokens, self._logits(reply, reply.tokens), reply.forced)

    def show(self, number: int) -> None:
        self._show(self.find(number))

    def pick(self, position: int) -> None:
        self._picked = max(0, position)

    def run(self, text: str, uploads: Sequence[str]) -> None:
        self.stop()
        self._show(self._scratch.begin(None, text, self._scratch.attachments(uploads)))

    def regenerate(self, turn: Turn) -> None:
        """From the first token that the settings would change."""
        prediction = self.prediction(turn)
        position = prediction.position if prediction else 0
        if position:
            self._branch(turn, position, None)
        else:
            self.stop()
            chat, fresh = self._owner(turn), Reply(turn.reply.seed, sample=turn.reply.sample)
            self._show(chat.branch(turn, fresh), None if self._settings.params.num_beams > 1 else 0)

    def force(self, turn: Turn, position: int, token_id: int) -> None:
        logits = self._logits(turn.reply, turn.reply.tokens[:position])[-1]
        if logits is not None and 0 <= token_id < len(logits):
            self._branch(
                turn, position, score_token(logits, token_id, position, 0, replace(PAGE_RECORDING, logits=False))
            )

    def use_in_chat(self, number: int) -> None:
        if turn := self.find(number):
            if self._owner(turn) is self._chat:
                self._chat.show(turn)
            else:
                self._scratch.stop()
                turn = self._chat.adopt(turn)
            self._show(turn, self._picked)

    def open_model_of(self, reply: Reply) -> None:
        origin, host = reply.origin, self._backend.host
        options = host.model.options if host.model else LoadOptions("")
        host.open(replace(options, model=origin.source, provider=origin.provider, precision=origin.precision))

    def stop(self, *, wait: bool = True) -> None:
        self._scratch.stop(wait=wait)
        self._chat.stop(wait=wait)
        if self._rebuilding:
            self._rebuilding.cancel(wait=wait)

    def rebuild_logits(self) -> None:
        """Has the model go through the shown reply again, if logits are missing that would fit under the cap."""
        turn, kept = self.turn, self._backend.kept
        if not turn or self.is_busy or not turn.reply.tokens or not self.has_model_of(turn.reply):
            return
        reply, tokens, position = turn.reply, turn.reply.tokens, self.position(turn.reply)
        room = kept.room(reply.prompt) if reply.prompt else len(tokens)
        first = 0 if position < room else position - room // 2
        wanted = self._logits(reply, tokens)[first : min(first + room, len(tokens))]
        # A try that failed or was stopped is not made again and again.
        if (
            not reply.params
            or all(row is not None for row in wanted)
            or self._rebuilt_for == (reply, first, self._picked)
        ):
            return
        self._rebuilt_for = (reply, first, self._picked)
        start = reply.token_ids[: first + room]
        request = Rescore(
            params=single(reply.params),
            messages=turn.messages(),
            reply=start,
            already_drawn=len(start) - min(len(start), reply.start_length - reply.already_drawn),
            recording=PAGE_RECORDING,
            owner=self._settings.owner,
        )
        model, rebuilt = self._backend.host.current(), Reply(token_ids=start)

        def rebuild(task: Replying) -> None:
            try:
                task.record(task.adopt(model.submit(request, [rebuilt])), kept, keep_from=first)
            finally:
                reply.prompt = rebuilt.prompt or reply.prompt
                reply.scores = {at: score for at, score in rebuilt.scores.items() if at < len(start)} | reply.scores

        self.rebuilt, task = rebuilt, Replying("Bench: working out probabilities again", request.owner, [rebuilt])
        self._rebuilding = self._backend.host.runner.start(task, rebuild)

    def _branch(self, turn: Turn, position: int, forced: TokenScore | None) -> None:
        source, picked = turn.reply, [forced] if forced else []
        if not self.has_model_of(source):
            raise InputError(f"This reply is from {source.origin.model}. Open that model again to branch from it.")
        scores = {at: score for at, score in source.scores.items() if at < position}
        beginning = Reply(
            source.seed,
            token_ids=(*source.token_ids[:position], *(score.token_id for score in picked)),
            scores=scores | {score.position: score for score in picked},
            forced=(*(at for at in source.forced if at < position), *(position for _ in picked)),
            sample=source.sample,
            origin=source.origin,
        )
        self.stop()
        self._show(self._owner(turn).branch(turn, beginning), position)

    def _show(self, turn: Turn | None, position: int | None = None) -> None:
        self._chats_last, self._shown, self._picked = self._chat.conversation.last, turn, position

    def find(self, number: int) -> Turn | None:
        return self._chat.conversation.find(number) or self._scratch.conversation.find(number)

    def _owner(self, turn: Turn) -> Chat:
        return self._scratch if turn in self._scratch.conversation.turns else self._chat

    def _logits(self, reply: Reply, tokens: Sequence[int]) -> list[Logits | None]:
        return self._backend.kept.along(reply.prompt, tokens) if reply.prompt else [None] * (len(tokens) + 1)

    def _row(self, reply: Reply) -> TokenSequence | None:
        if reply.prompt and (tokenizer := self.tokenizer(reply)):
            return TokenSequence(0, self._settings.params, self._settings.seed_for(reply), reply.prompt, tokenizer)
        return None

    def _alters_prompt(self, turn: Turn, params: GeneratorParams) -> bool:
        before, started, prompt = turn.reply.params, turn.reply.started, turn.reply.prompt
        assert before and started and prompt
        # In a full context, the room for the reply decides which old turns are dropped.
        is_tight = started.dropped_messages or (turn.history() and _leaves_too_little(prompt, params))
        return prompt_values(before) != prompt_values(params) or bool(
            is_tight and before.max_new_tokens != params.max_new_tokens
        )


def _leaves_too_little(prompt: PromptInfo, params: GeneratorParams) -> bool:
    return len(prompt.ids) + params.max_new_tokens > prompt.limit(params)
