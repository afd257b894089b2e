"""The loop: from a prompt that is built, token by token to finished replies."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

from engine.core.events import Delta, Finished, FinishReason, Progress
from engine.core.recording import AnyEvent, Recording, TokenScore
from engine.core.request import Interrupted, Request
from engine.core.tokens import Logits
from engine.generation.reader import Reader
from engine.generation.sequence import TokenSequence
from engine.runtime.machine import peak_memory
from engine.text.prompt import Prompt


@dataclass
class Decoding:
    """Every reply goes on from the ids of `start`."""

    reader: Reader
    request: Request
    prompt: Prompt
    start: tuple[int, ...]
    provider: str
    began: float

    def sample(self, rows: Sequence[TokenSequence], at_once: int) -> Iterator[AnyEvent]:
        for row in rows if self.start else ():
            yield Delta(row=row.index, text=row.take(self.start), token_ids=tuple(row.token_ids), replace=True)
            if reason := row.reason_to_end():
                yield from self.finish(row, reason)
        waiting = [row for row in rows if row.finish_reason is None]
        try:
            for first in range(0, len(waiting), at_once):
                yield from self._sample_together(waiting[first : first + at_once])
        except Interrupted:
            for row in rows:
                if row.finish_reason is None:
                    yield from self.finish(row, "cancelled")

    def rescore(self, end_ids: Sequence[int]) -> Iterator[AnyEvent]:
        """Records the tokens of `start` as if they were drawn, and after them the likeliest end token."""
        recording = self.request.recording or Recording()
        try:
            logits = yield from self.reader.read(self.prompt)
            for position, token_id in enumerate(self.start):
                yield TokenScore.of(logits, token_id, position, 0, recording)
                [logits] = yield from self.reader.follow([self.start[: position + 1]])
        except Interrupted:
            return
        if ends := [end_id for end_id in end_ids if end_id < len(logits)]:
            yield TokenScore.of(logits, max(ends, key=lambda end_id: logits[end_id]), len(self.start), 0, recording)

    def read_prompt(self, rows: Sequence[TokenSequence]) -> Generator[Progress, None, Logits]:
        logits = yield from self.reader.read(self.prompt, self.start, skim=self.request.skim_start)
        for row in rows:
            row.cached_tokens = min(self.reader.reused, len(self.prompt.ids))
        return logits

    def finish(self, row: TokenSequence, reason: FinishReason) -> Iterator[AnyEvent]:
        if rest := row.finish(reason):
            yield Delta(row=row.index, text=rest, token_ids=())
        times = row.draw_times
        yield Finished(
            row=row.index,
            text=row.text,
            token_ids=tuple(row.token_ids),
            finish_reason=reason,
            params=row.params,
            seed=row.seed,
            prompt_tokens=len(self.prompt.ids),
            image_tokens=self.prompt.image_tokens,
            cached_tokens=row.cached_tokens,
            first_token_seconds=times[0] - self.began if times else 0.0,
            tokens_per_second=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
            provider=self.provider,
            peak_memory_bytes=peak_memory(),
        )

    def _sample_together(self, rows: Sequence[TokenSequence]) -> Iterator[AnyEvent]:
        all_logits = [(yield from self.read_prompt(rows))] * len(rows)
        while True:
            for row, logits in zip(rows, all_logits, strict=True):
                token_id = row.draw(logits)
                if self.request.recording:
                    yield TokenScore.of(logits, token_id, len(row.token_ids), row.index, self.request.recording)
                text, reason = row.take([token_id]), row.reason_to_end()
                if reason != "eos":
                    yield Delta(row=row.index, text=text, token_ids=(token_id,))
                if reason:
                    yield from self.finish(row, reason)
            if not (rows := [row for row in rows if row.finish_reason is None]):
                return
            all_logits = yield from self.reader.follow([row.token_ids for row in rows])
