"""Checks that a request fits in the free memory, and suggests settings that would fit if it does not."""

from bisect import bisect_left
from collections.abc import Sequence

from engine.core.options.params import GeneratorParams
from engine.core.requests.request import Request
from engine.generation.admission import MAX_BATCH
from engine.runtime.loaded import LoadResult
from engine.runtime.memory import MemoryEstimate
from engine.text.prompt import Prompt, PromptBuilder


class MemoryBudget:
    def __init__(self, loaded: LoadResult, prompts: PromptBuilder) -> None:
        self._abilities, self._prompts, self._memory = loaded.abilities, prompts, loaded.memory

    def estimate(self, prompt: Prompt, params: GeneratorParams, start_length: int, rows: int = 1) -> MemoryEstimate:
        """Returns the memory needed for `rows` replies of the greatest length that `params` allow."""
        length = min(len(prompt.ids) + start_length + params.max_new_tokens, self._prompts.limit(params))
        return self._for_length(prompt, length, rows * params.num_beams)

    def estimate_batch(self, prompt: Prompt, rows: Sequence[GeneratorParams], start_length: int) -> MemoryEstimate:
        """Returns the memory needed for as many of a request's replies as fit at once. `rows` has their params."""
        longest = max(rows, key=lambda params: params.max_new_tokens)
        counts = range(min(len(rows), MAX_BATCH), 1, -1) if longest.num_beams == 1 else ()
        estimates = (self.estimate(prompt, longest, start_length, count) for count in counts)
        return next(filter(self._memory.fits, estimates), None) or self.estimate(prompt, longest, start_length)

    def check(self, request: Request, prompt: Prompt, params: GeneratorParams, start_length: int) -> None:
        """Raises NotEnoughMemoryError, with settings that would fit, if even one reply does not fit in memory."""
        fits, estimate = self._memory.fits, self.estimate(prompt, params, start_length)
        if fits(estimate):
            return
        remedies = []
        if prompt.images:
            for tiles in range(params.max_image_tiles - 1, 0, -1):
                fewer = params.replace(max_image_tiles=tiles)
                if fits(self.estimate(self._prompts.build(request, fewer, 0), fewer, start_length)):
                    remedies.append(f"max_image_tiles={tiles}")
                    break
        for beams in range(params.num_beams - 1, 0, -1):
            if fits(self.estimate(prompt, params.replace(num_beams=beams), start_length)):
                remedies.append(f"num_beams={beams}")
                break
        lengths = range(1, self._prompts.limit(params) + 1)
        longest = bisect_left(lengths, True, key=lambda n: not fits(self._for_length(prompt, n, params.num_beams)))
        if longest:
            remedies.append(f"a shorter prompt, history or reply, {longest:,} tokens in all (max_length={longest})")
        remedy = f"It would fit with {', or with '.join(remedies)}." if remedies else ""
        raise self._memory.refusal("This request", estimate, remedy)

    def _for_length(self, prompt: Prompt, length: int, rows: int) -> MemoryEstimate:
        family, abilities = self._prompts.family, self._abilities
        vision_run = max((family.largest_run(tiling) for _, tiling in prompt.images if family), default=(0, 0))
        step = min(len(prompt.ids), length, abilities.longest_step)
        rows = rows if abilities.takes_batches else 1
        return self._memory.estimate(abilities.capacity_for(length), step, rows, *vision_run)
