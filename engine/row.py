"""One reply in the making: its tokens, its text and the reason that it ends."""

import time
from collections.abc import Sequence

import numpy as np

from engine.events import Delta, FinishReason
from engine.params import GeneratorParams
from engine.prompt import Prompt
from engine.search.distribution import make_distribution
from engine.search.draw import draw, new_seed
from engine.search.penalties import History, Logits
from engine.search.stopping import StopFilter
from engine.text.stream import TextStream
from engine.text.tokenizer import Tokenizer


class Row:
    def __init__(
        self,
        index: int,
        params: GeneratorParams,
        prompt: Prompt,
        tokenizer: Tokenizer,
        end_ids: tuple[int, ...],
        limit: int,
    ) -> None:
        self.index = index
        self.params = params
        self.limit = limit
        self.seed = params.random_seed if params.random_seed >= 0 else new_seed()
        self.token_ids: list[int] = []
        self.text = ""
        self.draw_times: list[float] = []
        self.cached_tokens = 0
        self.finish_reason: FinishReason | None = None
        self._sequence = prompt.ids
        self._end_ids = end_ids
        self._last_length = params.max_new_tokens
        # A completion goes on from the prompt's last word, so the space before its first word counts.
        self._stream = TextStream(tokenizer, prompt.ids[-4:].tolist() if prompt.completion else ())
        self._stops = StopFilter(params.stop)

    def resume(self, token_ids: Sequence[int], already_drawn: int) -> str:
        """Takes earlier tokens, of which `already_drawn` count as new, and returns their text."""
        self._last_length = len(token_ids) - already_drawn + self.params.max_new_tokens
        return "".join(self._append(token_id) for token_id in token_ids)

    def draw_next(self, logits: Logits) -> tuple[Delta | None, FinishReason | None]:
        distribution = make_distribution(logits, History(self._sequence, self._end_ids), self.params)
        token_id = draw(distribution, self.seed, len(self._sequence))
        self.draw_times.append(time.perf_counter())
        if token_id in self._end_ids:
            return None, "eos"
        return Delta(row=self.index, text=self._append(token_id), token_ids=(token_id,)), self.reason_to_end()

    def finish(self, reason: FinishReason) -> str:
        """Returns the text that was still held back."""
        self.finish_reason = reason
        rest = self._stops.push(self._stream.flush()) + self._stops.flush()
        self.text += rest
        return rest

    def _append(self, token_id: int) -> str:
        self.token_ids.append(token_id)
        self._sequence = np.append(self._sequence, token_id)
        piece = self._stops.push(self._stream.push(token_id))
        self.text += piece
        return piece

    def reason_to_end(self) -> FinishReason | None:
        if self._stops.stopped:
            return "stop"
        if len(self.token_ids) >= self._last_length:
            return "length"
        return "context" if len(self._sequence) >= self.limit else None
