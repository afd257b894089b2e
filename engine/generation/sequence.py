"""The state of one reply while it is generated: its tokens, its text and its finish reason."""

import time
from collections.abc import Sequence

from engine.core.options.params import GeneratorParams
from engine.core.requests.events import FinishReason
from engine.core.requests.internal_events import PromptInfo
from engine.core.tokens import Logits
from engine.sampling.distribution import make_distribution
from engine.sampling.draw import draw
from engine.sampling.sampler import Sampler
from engine.text.framing import encode_reply_start
from engine.text.output import ReplyText
from engine.text.tokenizer import Tokenizer


def option_start_ids(params: GeneratorParams, tokenizer: Tokenizer) -> tuple[int, ...]:
    return encode_reply_start(tokenizer, params.reply_start, params)


def prefilled_length(reply: Sequence[int], option_start: tuple[int, ...], given_length: int = 0) -> int:
    """Returns how many tokens of `reply` are prefilled with the prompt, as an exported program prefills them.

    Those are the tokens of the option reply_start (`option_start`), if the reply begins with all of them. If it was
    given other text to continue, they are the `given_length` tokens of that.
    """
    if 0 < given_length <= len(reply):
        return given_length
    return len(option_start) if tuple(reply[: len(option_start)]) == option_start else 0


class TokenSequence:
    """One reply being generated. The caller supplied its first `uncounted` tokens, which max_new_tokens ignores."""

    def __init__(
        self, index: int, params: GeneratorParams, seed: int, prompt: PromptInfo, tokenizer: Tokenizer, uncounted: int
    ) -> None:
        self.index, self.params, self.seed = index, params, seed
        self.sampler = Sampler(params, seed, prompt, tokenizer, uncounted)
        self.option_start = option_start_ids(params, tokenizer)
        self.token_ids: list[int] = []
        self.text = ""
        self.draw_times: list[float] = []
        self.prompt = prompt
        self._max_length = uncounted + params.max_new_tokens
        self._saw_end = False
        # Tokenizers may drop the leading space of a text, unless it is decoded after some context. That space matters
        # in a completion, which continues the prompt's last word, and under a constraint, which has matched the space.
        context: Sequence[int] = prompt.ids[-4:].tolist() if prompt.completion else []
        if params.regex or params.json_schema:
            context = tokenizer.decode_prefix
        # With labels: the probability of the tokens drawn so far. It is None if the reply was given a part of one.
        self.probability = 1.0 if self.sampler.labels and uncounted <= len(self.option_start) else None
        stops = () if params.labels else params.stop
        self._text = ReplyText(tokenizer, stops, context, prompt.reply_format, uncounted, params.reply_start)

    def prefilled_length(self, reply: Sequence[int]) -> int:
        return prefilled_length(reply, self.option_start, self.prompt.given_length)

    def draw(self, logits: Logits) -> int:
        """Samples the next token from `logits` and returns it, without appending it to the reply."""
        history = self.sampler.history(self.token_ids)
        token_id = draw(make_distribution(logits, history, self.params), self.seed, len(history.ids))
        self.draw_times.append(time.perf_counter())
        if self.sampler.labels and self.probability is not None:
            self.probability *= self.sampler.labels.probability(self.token_ids, logits, token_id)
        return token_id

    def settled_rest(self) -> tuple[int, ...]:
        """Returns the rest of the label once no other is possible. The model need not be run for those tokens."""
        labels = self.sampler.labels
        return (labels.settled_rest(self.token_ids) or ()) if labels and not self._saw_end else ()

    def draft(self, reply: Sequence[int]) -> tuple[int, ...]:
        """Guesses the next tokens for speculative decoding, but never the last one allowed, as none follows it."""
        last = min(self._max_length, self.prompt.limit(self.params) - len(self.prompt.ids))
        return self.sampler.drafter.draft(reply, last - len(reply) - 1)

    def append(self, token_ids: Sequence[int]) -> str:
        """Appends tokens to the reply and returns the new text. An end-of-sequence token is noted, not appended."""
        before = len(self.text)
        for token_id in token_ids:
            labels = self.sampler.labels
            ends_label = labels and token_id == labels.terminator and (token_id,) in labels.rests(self.token_ids)
            self._saw_end = token_id in self.prompt.end_ids or bool(ends_label)
            if not self._saw_end:
                self.token_ids.append(token_id)
                self.text += self._text.push(token_id)
        return self.text[before:]

    def finish_reason(self) -> FinishReason | None:
        if self._text.stopped:
            return "stop"
        if self.sampler.labels and self.sampler.labels.settled_rest(self.token_ids) == ():
            return "eos"
        return "eos" if self._saw_end else self.limit_reached(len(self.token_ids))

    def limit_reached(self, length: int) -> FinishReason | None:
        """Returns which limit ends a reply of `length` tokens, or None if the reply may continue."""
        if length >= self._max_length:
            return "length"
        return "context" if len(self.prompt.ids) + length >= self.prompt.limit(self.params) else None

    def finish(self) -> str:
        """Appends and returns the text that was held back, such as the possible start of a stop string."""
        rest = self._text.flush()
        self.text += rest
        return rest
