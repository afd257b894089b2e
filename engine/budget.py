"""Checks a request against the memory that is free, and works out what would fit instead."""

from bisect import bisect_left
from typing import TYPE_CHECKING

from engine.params import GeneratorParams
from engine.prompt import Prompt, PromptBuilder
from engine.request import Request
from engine.runtime.memory import Estimate

if TYPE_CHECKING:
    from engine.runtime.network import Network


class Budget:
    def __init__(self, network: "Network", prompts: PromptBuilder) -> None:
        self._network, self._prompts, self._memory = network, prompts, network.memory

    def estimate(self, request: Request, prompt: Prompt, params: GeneratorParams, reply_length: int) -> Estimate:
        """For the longest reply that the params allow."""
        length = min(len(prompt.ids) + reply_length + params.max_new_tokens, self._prompts.limit(params))
        return self._for_length(request, prompt, length)

    def check(self, request: Request, prompt: Prompt, params: GeneratorParams, reply_length: int) -> None:
        estimate = self.estimate(request, prompt, params, reply_length)
        if self._memory.fits(estimate):
            return
        remedies = []
        for tiles in range(params.max_image_tiles - 1, 0, -1) if prompt.images else ():
            fewer = params.replace(max_image_tiles=tiles)
            if self._memory.fits(self.estimate(request, self._prompts.build(request, fewer, 0), fewer, reply_length)):
                remedies.append(f"max_image_tiles={tiles}")
                break
        lengths = range(1, self._prompts.limit(params) + 1)
        longest = bisect_left(lengths, True, key=lambda n: not self._memory.fits(self._for_length(request, prompt, n)))
        if longest:
            remedies.append(f"a shorter prompt, history or reply, {longest:,} tokens in all (max_length={longest})")
        remedy = f"It would fit with {', or with '.join(remedies)}." if remedies else "Close other programs first."
        raise self._memory.refusal("This request", estimate, remedy)

    def _for_length(self, request: Request, prompt: Prompt, length: int) -> Estimate:
        family, cache = self._prompts.family, self._network.cache
        crops = max((family.crops_at_once(tiling) for _, tiling in prompt.images if family), default=0)
        step = min(len(prompt.ids), length, self._network.longest_step)
        rows = len(request.rows) if cache.takes_batches else 1
        return self._memory.estimate(cache.capacity_for(length), step, rows, family.patches if family else 0, crops)
