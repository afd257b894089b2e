"""A request in, events out: builds the prompt and the rows, and hands them to the loop."""

import hashlib
import time
from collections.abc import Generator
from contextlib import suppress

from engine.core.events import Started
from engine.core.params import GeneratorParams, refuse_conflicts
from engine.core.recording import AnyEvent, PromptInfo
from engine.core.request import Interrupt, Interrupted, Plan, Request
from engine.core.tokens import Logits
from engine.generation.beam_decoding import search_beams
from engine.generation.budget import Budget
from engine.generation.decoding import Decoding
from engine.generation.features import FeatureCache
from engine.generation.reader import Reader
from engine.generation.sequence import TokenSequence
from engine.runtime.runner import Runner
from engine.sampling.draw import new_seed
from engine.text.prompt import Prompt, PromptBuilder
from engine.text.tokenizer import Tokenizer

_ONE_BY_ONE = "This provider or model cannot run a batch here, so beams and samples go one by one, which is slower."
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
        self.network = network = Runner(plan, interrupt)
        self.prompts = PromptBuilder(folder, self.tokenizer, network.vocab_size, network.context_length)
        self.reader = Reader(network, FeatureCache(self.prompts.family, network.encode_image))
        self._budget = Budget(network, self.prompts)
        more_ends = map(self.tokenizer.token_id, self.prompts.family.more_end_tokens if self.prompts.family else ())
        self._end_ids = (*folder.end_ids, *filter(None, more_ends))

    def generate(self, request: Request) -> Generator[AnyEvent, None, None]:
        began = time.perf_counter()
        seeded = _seeded_rows([self.folder.under(params) for params in request.rows])
        params, seed = seeded[0]
        start = request.reply_start
        start = tuple(self.tokenizer.encode_text(start)) if isinstance(start, str) else start
        self.prompts.check_ids(start)
        given = len(start) - request.already_drawn
        prompt = self.prompts.build(request, params, given)
        if request.check_memory:
            self._budget.check(request, prompt, params, given)
        self.network.log.path = request.tensor_log
        if request.read_only:
            with suppress(Interrupted):
                yield from self.reader.read(prompt) if self.network.cache.takes_chunks else ()
            return
        prompted = self._describe(prompt)
        rows = [TokenSequence(index, *row, prompted, self.tokenizer, given) for index, row in enumerate(seeded)]
        if start and not request.rescore:
            rows[0].sampler.history(start)  # Refuses a start that breaks the constraint.

        length = len(prompt.ids) + len(start)
        together = self.reader.can_batch(length, length + max(row.params.max_new_tokens for row in rows))
        at_once = self._budget.rows_at_once(prompt, [row.params for row in rows], given) if together else 1
        one_by_one = not together and len(rows) * params.num_beams > 1
        yield Started(
            params=params,
            seed=seed,
            prompt_tokens=len(prompt.ids),
            image_tokens=prompt.image_tokens,
            context_length=prompted.limit(params),
            estimated_memory_bytes=self._budget.estimate(prompt, params, given, at_once).total,
            dropped_messages=prompt.dropped_messages,
            unseen_images=prompt.unseen_images,
            notes=(*prompt.notes, _ONE_BY_ONE) if one_by_one else prompt.notes,
        )
        if request.recording:
            yield prompted
        decoding = Decoding(self.reader, request, prompt, start, self.network.provider.name, began)
        if request.rescore:
            yield from decoding.rescore(prompted.end_ids)
        elif params.num_beams > 1:
            yield from search_beams(decoding, rows, prompted, self.tokenizer)
        else:
            yield from decoding.sample(rows, at_once)
        self.reader.keep_first_row()

    def probe(self, *, at_once: bool = False) -> Logits:
        """Logits for a fixed text: after each token, or with `at_once` after all of them in one step."""
        ids = self.tokenizer.encode_prompt(_PROBE_TEXT)
        count = min(_PROBE_TOKENS, self.network.longest_step, self.network.context_length - 1)
        return self.reader.read_afresh(ids[:count], at_once)

    def _describe(self, prompt: Prompt) -> PromptInfo:
        network = self.network
        digest = hashlib.sha256(f"{self.folder.fingerprint} {network.provider.name}".encode() + prompt.keys().tobytes())
        return PromptInfo(
            int.from_bytes(digest.digest()[:7]),
            prompt.ids,
            prompt.completion,
            self._end_ids,
            network.vocab_size,
            network.context_length,
            self.tokenizer.path,
        )


def _seeded_rows(rows: list[GeneratorParams]) -> list[tuple[GeneratorParams, int]]:
    """The params and the seed of each reply."""
    for params in rows:
        refuse_conflicts(params)
    random_seed = new_seed()
    seeded = [(params, params.random_seed if params.random_seed >= 0 else random_seed) for params in rows]
    (first, seed), *others = seeded
    if others:
        return seeded
    if first.num_beams > 1:
        return seeded * first.num_return_sequences
    return [(first, (seed + sample) % 2**63) for sample in range(first.num_samples)]
