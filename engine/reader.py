"""Brings the cache to a sequence of tokens, reusing what it holds.

Steps of several tokens give the same numbers however the text is cut, and so do single steps, but the two kinds
differ. So that a request always gives the same tokens, a prompt is read only in chunks and a reply only in single
steps, and a cache entry is reused only where it would be made the same way again.
"""

from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from engine.events import Progress
from engine.prompt import Prompt
from engine.vision.features import FeatureCache, image_key

if TYPE_CHECKING:
    from engine.runtime.network import Network

Reading = Generator[Progress, None, NDArray[np.float32]]


class Reader:
    def __init__(self, network: "Network", features: FeatureCache) -> None:
        self._network = network
        self._cache = network.cache
        self._features = features
        self._prompt = Prompt(np.zeros(0, np.int64))
        self._reply: list[int] = []
        # What the cache's first row holds: a key for each entry, how many came from chunks, and under which table.
        self._keys: list[int] = []
        self._chunked = 0
        self._long_table = False
        self.reused = 0

    def can_batch(self, shortest: int, longest: int) -> bool:
        """Rows that differ cannot be read again together, which a change of rotary table would need."""
        return self._cache.takes_batches and self._is_long(shortest) == self._is_long(longest)

    def read(self, prompt: Prompt, reply: Sequence[int] = ()) -> Reading:
        """Leaves one row, and returns the logits after its last token."""
        self._prompt, self._reply = prompt, list(reply)
        ids = np.concatenate([prompt.ids, np.array(reply, np.int64)])
        keys = ids.copy()
        keys[ids < 0] = [image_key(*image) for image in prompt.images for _ in range(image[1].tokens)]
        switch = self._network.rope_switch if self._is_long(len(ids)) else None
        # A reply that crosses the switch has everything before it read again, in chunks.
        longest = self._network.longest_step
        chunked = len(prompt.ids) if self._cache.takes_chunks else min(len(prompt.ids), longest)
        chunked = max(chunked, switch.length + 1 if switch else 0)
        chunked = chunked if chunked > 1 else 0
        # Under the long table every call must look long: by a padded mask, or else by reaching past the switch.
        mask_width = switch.length + 1 if switch and switch.by_mask and self._cache.takes_wide_mask else 0
        first_end = switch.length + 1 if switch and not mask_width else 0

        start = self._reusable(keys, chunked) if self._long_table == bool(switch) else 0
        if not self._cache.takes_chunks:
            start, first_end = (start if start >= chunked else 0), chunked
        self._cache.select_rows([0])
        self._cache.rewind(start)
        self._cache.reserve(len(ids) + 1)
        del self._keys[start:]
        self._chunked, self._long_table, self.reused = min(start, chunked), bool(switch), start

        image_rows = yield from self._image_rows(prompt, start)
        for begin, end in plan_steps(start, chunked, len(ids), longest, first_end):
            yield Progress(phase="reading", done=begin - start, total=len(ids) - start)
            rows = None if image_rows is None else image_rows[np.sum(ids[start:begin] < 0) : np.sum(ids[start:end] < 0)]
            logits = self._network.step(ids[None, begin:end], rows, mask_width)
            self._keys += keys[begin:end].tolist()
            self._chunked = min(end, chunked)
        return logits

    def advance(self, token_ids: Sequence[int]) -> Reading:
        """Adds one token to each row."""
        self._reply.append(token_ids[0])
        if self._is_long(self._cache.length + 1) != self._long_table:
            return (yield from self.read(self._prompt, self._reply))
        logits = self._network.step(np.array(token_ids, np.int64)[:, None])
        if len(token_ids) == 1 and len(self._keys) == self._cache.length - 1:
            self._keys.append(token_ids[0])
        return logits

    def read_afresh(self, ids: Sequence[int], at_once: bool) -> NDArray[np.float32]:
        """The logits of each step, from an empty cache. Nothing of it is reused later."""
        self._keys, self._chunked = [], 0
        self._cache.select_rows([0])
        self._cache.rewind(0)
        steps = [ids] if at_once else [[token_id] for token_id in ids]
        return np.concatenate([self._network.step(np.array([step], np.int64)) for step in steps])

    def select_rows(self, rows: Sequence[int]) -> None:
        self._cache.select_rows(rows)

    def _is_long(self, length: int) -> bool:
        switch = self._network.rope_switch
        return switch is not None and length > switch.length

    def _reusable(self, keys: NDArray[np.int64], chunked: int) -> int:
        """The last token is always run, since its logits are wanted."""
        size = min(len(self._keys), len(keys) - 1)
        differences = np.flatnonzero(keys[:size] != self._keys[:size])
        common = int(differences[0]) if len(differences) else size
        if self._chunked == chunked <= common:
            return common
        common = min(common, self._chunked, chunked)
        # What is left of the prompt must not be a chunk of one.
        return common - 1 if common == chunked - 1 else common

    def _image_rows(self, prompt: Prompt, start: int) -> Generator[Progress, None, NDArray[Any] | None]:
        """Embeddings for the picture rows from `start` on. Pictures before that are in the cache."""
        skip = int(np.sum(prompt.ids[:start] < 0))
        parts = []
        for picture, tiling in prompt.images:
            if skip < tiling.tokens:
                features = yield from self._features.get(picture, tiling)
                parts.append(features[skip:])
            skip = max(0, skip - tiling.tokens)
        return np.concatenate(parts) if parts else None


def plan_steps(start: int, chunked: int, length: int, size: int, first_end: int = 0) -> list[tuple[int, int]]:
    """Chunks up to `chunked`, none of them one token long, then single steps up to `length`."""
    steps = []
    while start < length:
        end = start + 1
        if start < chunked:
            end = max(start + size, first_end)
            end = chunked if end >= chunked - 1 else end
        steps.append((start, end))
        start = end
    return steps
