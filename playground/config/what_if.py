"""What other settings would make of one finished reply, worked out from its kept logits with no call to the model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from engine import GeneratorParams, InputError
from engine.bench.speculation import SpeculationStats, speculation_stats
from engine.bench.stability import StableRange, stable_range
from engine.bench.what_if import Choice, Prediction, choice_at, predict
from engine.core.options.params import conflict_in, prompt_values, refuse_conflicts
from engine.core.options.table import OPTIONS
from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import Logits, common_length
from engine.generation.sequence import TokenSequence
from engine.text.tokenizer import Tokenizer
from playground.chat.replying import typed_tokens
from playground.settings.settings import seed_for
from playground.store.conversation import Turn

# The others make more replies or another prompt, which only a new run can show.
RANGED_OPTIONS = tuple(
    name
    for name, option in OPTIONS.items()
    if option.slider and not option.shapes_prompt and option.group != "Beams" and name != "num_samples"
)


@dataclass(frozen=True)
class WhatIf:
    """`logits` are those before each token and after the last. `pause` is called often, and may raise to stop it."""

    turn: Turn
    prompt: PromptInfo
    tokenizer: Tokenizer
    logits: list[Logits | None]
    pause: Callable[[], object] = lambda: None

    def choice(self, params: GeneratorParams, position: int) -> Choice | None:
        tokens = self.turn.reply.tokens
        if not tokens or (logits := self.logits[position]) is None:
            return None
        return choice_at(self._sequence(params), tokens[:position], logits, tokens[position])

    def prediction(self, params: GeneratorParams) -> Prediction:
        refuse_conflicts(params)
        reply = self.turn.reply
        if params.num_beams > 1 or self._alters_prompt(params):
            is_same = reply.params is not None and reply.params.replace(random_seed=params.random_seed) == params
            return Prediction("same", len(reply.tokens)) if is_same else Prediction("unknown", 0)
        return predict(self._sequence(params), reply.tokens, self._paced_logits(params), reply.forced)

    def guesses(self) -> SpeculationStats | None:
        """Those that its last run made, or that would be with speculate on."""
        reply = self.turn.reply
        if not reply.params or reply.params.num_beams > 1:
            return None
        # What an earlier run wrote may have been written with other settings.
        start = reply.start_length if reply.speculated else typed_tokens(reply)
        given = reply.start_length - reply.already_drawn
        return speculation_stats(
            TokenSequence(0, reply.params, 0, self.prompt, self.tokenizer, given), reply.tokens, start
        )

    def stable_range(self, params: GeneratorParams, name: str) -> StableRange | None:
        """With the other options as they are. It lies around the present value, or else the one that made the reply."""
        made_with = self.turn.reply.params
        if not made_with or params.num_beams > 1:
            return None

        def is_same(value: float) -> bool:
            varied = params.replace(**{name: value})
            try:
                return not conflict_in(varied) and self.prediction(varied).outcome == "same"
            except InputError:  # Such as a constraint that leaves no token.
                return False

        return stable_range(OPTIONS[name], (params.values[name], made_with.values[name]), is_same)

    def _paced_logits(self, params: GeneratorParams) -> Iterator[Logits | None]:
        """They hold until other guesses would put a token into another kind of step."""
        made_with, known = self.turn.reply.params, len(self.logits)
        if made_with and self.prompt.logits_key(params) != self.prompt.logits_key(made_with):
            known = 1 + common_length(self._verified(made_with), self._verified(params))
        for position, logits in enumerate(self.logits):
            self.pause()
            yield logits if position < known else None

    def _verified(self, params: GeneratorParams) -> list[bool]:
        tokens = self.turn.reply.tokens
        if not self.prompt.speculates(params):
            return [False] * len(tokens)
        return self._sequence(params).sampler.guesser.verified(tokens)

    def _sequence(self, params: GeneratorParams) -> TokenSequence:
        reply = self.turn.reply
        return TokenSequence(0, params, seed_for(params, reply), self.prompt, self.tokenizer, typed_tokens(reply))

    def _alters_prompt(self, params: GeneratorParams) -> bool:
        before, started = self.turn.reply.params, self.turn.reply.started
        assert before and started
        # In a full context, the room for the reply decides which old turns are dropped.
        leaves_too_little = len(self.prompt.ids) + params.max_new_tokens > self.prompt.limit(params)
        is_tight = started.dropped_messages or (self.turn.previous and leaves_too_little)
        return prompt_values(before) != prompt_values(params) or bool(
            is_tight and before.max_new_tokens != params.max_new_tokens
        )
