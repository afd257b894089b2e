"""One reply in the making: its tokens, its text and the reason that it ends."""

import time
from collections.abc import Sequence

from engine.core.options.params import GeneratorParams
from engine.core.requests.events import FinishReason
from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import Logits
from engine.sampling.distribution import make_distribution
from engine.sampling.draw import draw
from engine.sampling.sampler import Sampler
from engine.text.output import ReplyText
from engine.text.tokenizer import Tokenizer


class TokenSequence:
    """The first `given` tokens do not count against max_new_tokens."""

    def __init__(
        self, index: int, params: GeneratorParams, seed: int, prompt: PromptInfo, tokenizer: Tokenizer, given: int = 0
    ) -> None:
        self.index, self.params, self.seed = index, params, seed
        self.sampler = Sampler(params, seed, prompt, tokenizer)
        self.token_ids: list[int] = []
        self.text = ""
        self.draw_times: list[float] = []
        self._prompt = prompt
        self._last_length = given + params.max_new_tokens
        self._saw_end = False
        # A completion goes on from the prompt's last word, so the space before its first word counts.
        # So does one that a constraint has counted.
        context = prompt.ids[-4:].tolist() if prompt.completion else []
        is_constrained = params.regex or params.json_schema
        self._text = ReplyText(
            tokenizer, params.stop, tokenizer.anchor if is_constrained else context, prompt.reply_format
        )

    def draw(self, logits: Logits) -> int:
        history = self.sampler.history(self.token_ids)
        token_id = draw(make_distribution(logits, history, self.params), self.seed, len(history.ids))
        self.draw_times.append(time.perf_counter())
        return token_id

    def guess(self, reply: Sequence[int]) -> tuple[int, ...]:
        """The last token that the reply has room for needs no logits after it, and so no guess."""
        last = min(self._last_length, self._prompt.limit(self.params) - len(self._prompt.ids))
        return self.sampler.guesser.guess(reply, last - len(reply) - 1)

    def take(self, token_ids: Sequence[int]) -> str:
        """Returns the text that these tokens add. An end token adds nothing, not even itself."""
        before = len(self.text)
        for token_id in token_ids:
            self._saw_end = token_id in self._prompt.end_ids
            if not self._saw_end:
                self.token_ids.append(token_id)
                self.text += self._text.push(token_id)
        return self.text[before:]

    def reason_to_end(self) -> FinishReason | None:
        if self._text.stopped:
            return "stop"
        return "eos" if self._saw_end else self.limit_at(len(self.token_ids))

    def limit_at(self, length: int) -> FinishReason | None:
        if length >= self._last_length:
            return "length"
        return "context" if len(self._prompt.ids) + length >= self._prompt.limit(self.params) else None

    def finish(self) -> str:
        """Returns the text that was still held back."""
        rest = self._text.flush()
        self.text += rest
        return rest
