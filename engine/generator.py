"""The one loop: a request in, events out."""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import numpy as np

from engine.budget import Budget
from engine.events import Delta, Event, Finished, FinishReason, Started
from engine.prompt import Prompt, PromptBuilder
from engine.reader import Reader
from engine.request import Interrupt, Interrupted, Plan, Request
from engine.row import Row
from engine.runtime.machine import peak_memory
from engine.runtime.network import Network
from engine.search.penalties import Logits
from engine.text.tokenizer import Tokenizer
from engine.vision.features import FeatureCache

# Its next word is open and depends on all of it. Where one word is certain, even large errors hardly show.
_PROBE_TEXT = (
    "Three things were left on the table that night: a brass key, a map of the northern coast, and a letter that "
    "nobody had opened. At dawn the keeper came down and took the"
)
# Enough to reach the kernels that GPUs keep for long steps.
_PROBE_TOKENS = 48


class TextGenerator:
    """A loaded model. It serves one request at a time, on one thread."""

    def __init__(self, plan: Plan, interrupt: Interrupt) -> None:
        self.folder = folder = plan.folder
        self.tokenizer = Tokenizer(folder.tokenizer_folder / "tokenizer.json")
        self.network = network = Network(plan, interrupt)
        self.prompts = PromptBuilder(folder, self.tokenizer, network.vocab_size, network.context_length)
        self.reader = Reader(network, FeatureCache(self.prompts.family, network.encode_image))
        self._budget = Budget(network, self.prompts)
        more_ends = map(self.tokenizer.token_id, self.prompts.family.more_end_tokens if self.prompts.family else ())
        self._end_ids = (*folder.end_ids, *filter(None, more_ends))

    def generate(self, request: Request) -> Generator[Event, None, None]:
        began = time.perf_counter()
        all_params = [self.folder.under(params) for params in request.rows]
        start = request.reply_start
        start = tuple(self.tokenizer.encode_text(start)) if isinstance(start, str) else start
        self.prompts.check_ids(start)
        given = len(start) - request.already_drawn
        prompt = self.prompts.build(request, all_params[0], given)
        if request.check_memory:
            self._budget.check(request, prompt, all_params[0], given)
        self.network.log.path = request.tensor_log
        rows = [
            Row(index, params, prompt, self.tokenizer, self._end_ids, self.prompts.limit(params))
            for index, params in enumerate(all_params)
        ]
        yield Started(
            params=rows[0].params,
            seed=rows[0].seed,
            prompt_tokens=len(prompt.ids),
            image_tokens=prompt.image_tokens,
            context_length=rows[0].limit,
            estimated_memory_bytes=self._budget.estimate(request, prompt, all_params[0], given).total,
            dropped_messages=prompt.dropped_messages,
            unseen_images=prompt.unseen_images,
            notes=prompt.notes,
        )
        for row in rows if start else ():
            yield Delta(row=row.index, text=row.resume(start, request.already_drawn), token_ids=start, replace=True)
            if reason := row.reason_to_end():
                yield from self._finish(row, reason, prompt, began)
        rows = [row for row in rows if row.finish_reason is None]

        length = len(prompt.ids) + len(start)
        together = self.reader.can_batch(length, length + max(params.max_new_tokens for params in all_params))
        try:
            for batch in [rows] if together and rows else [[row] for row in rows]:
                yield from self._decode(batch, prompt, start, request.skim_start, began)
        except Interrupted:
            for row in rows:
                if row.finish_reason is None:
                    yield from self._finish(row, "cancelled", prompt, began)

    def probe(self, *, at_once: bool = False) -> Logits:
        """Logits for a fixed text: after each token, or with `at_once` after all of them in one step."""
        ids = self.tokenizer.encode_prompt(_PROBE_TEXT)
        count = min(_PROBE_TOKENS, self.network.longest_step, self.network.context_length - 1)
        return self.reader.read_afresh(ids[:count], at_once)

    def _decode(
        self, rows: list[Row], prompt: Prompt, start: Sequence[int], skim: bool, began: float
    ) -> Iterator[Event]:
        if skim:
            logits = yield from self.reader.read(replace(prompt, ids=np.append(prompt.ids, np.array(start, np.int64))))
        else:
            logits = yield from self.reader.read(prompt, start)
        for row in rows:
            row.cached_tokens = min(self.reader.reused, len(prompt.ids))
        sources = np.zeros(len(rows), int)
        while True:
            for row, source in zip(rows, sources, strict=True):
                delta, reason = row.draw_next(logits[source])
                if delta:
                    yield delta
                if reason:
                    yield from self._finish(row, reason, prompt, began)
            going_on = [index for index, row in enumerate(rows) if row.finish_reason is None]
            if not going_on:
                return
            self.reader.select_rows(sources[going_on].tolist())
            rows, sources = [rows[index] for index in going_on], np.arange(len(going_on))
            logits = yield from self.reader.advance([row.token_ids[-1] for row in rows])

    def _finish(self, row: Row, reason: FinishReason, prompt: Prompt, began: float) -> Iterator[Event]:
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
            prompt_tokens=len(prompt.ids),
            image_tokens=prompt.image_tokens,
            cached_tokens=row.cached_tokens,
            first_token_seconds=times[0] - began if times else 0.0,
            tokens_per_second=(len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else 0.0,
            provider=self.network.provider.name,
            peak_memory_bytes=peak_memory(),
        )
