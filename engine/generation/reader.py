"""Brings the cache to a sequence of tokens, reusing what it holds.

Steps of several tokens give the same numbers however the text is cut, and so do single steps, but the two kinds
differ. So that a request always gives the same tokens, a prompt is read only in chunks and a reply only in single
steps, and a cache entry is reused only where it would be made the same way again.
"""

from collections.abc import Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from engine.core.events import Progress
from engine.core.tokens import Logits, common_length
from engine.generation.features import FeatureCache
from engine.text.prompt import Prompt

if TYPE_CHECKING:
    from engine.runtime.runner import Runner

Reply = tuple[int, ...]
# A quiet reading still reports this often, or the watchdog would take it for a hang.
_QUIET_STEPS = 32


class Reader:
    def __init__(self, network: "Runner", features: FeatureCache) -> None:
        self._network = network
        self._cache = network.cache
        self._features = features
        self._prompt = Prompt(np.zeros(0, np.int64))
        self._replies: list[Reply] = []
        # What the cache's first row holds: a key for each entry, how many came from chunks, and under which table.
        self._keys: list[int] = []
        self._chunked = 0
        self._long_table = False
        self.reused = 0

    def can_batch(self, shortest: int, longest: int) -> bool:
        """Rows that differ cannot be read again together, which a change of rotary table would need."""
        return self._cache.takes_batches and self._is_long(shortest) == self._is_long(longest)

    def read(
        self, prompt: Prompt, reply: Sequence[int] = (), *, skim: bool = False, quiet: bool = False
    ) -> Generator[Progress, None, Logits]:
        """Leaves one row, and returns the logits after its last token. `skim` reads the reply in chunks too."""
        self._prompt, self._replies = prompt, []
        ids = np.concatenate([prompt.ids, np.array(reply, np.int64)])
        keys = np.concatenate([prompt.keys(), ids[len(prompt.ids) :]])
        switch = self._network.rope_switch if self._is_long(len(ids)) else None
        # A reply that crosses the switch has everything before it read again, in chunks.
        longest = self._network.longest_step
        chunked = len(ids if skim else prompt.ids)
        chunked = chunked if self._cache.takes_chunks else min(chunked, longest)
        chunked = max(chunked, switch.length + 1 if switch else 0)
        chunked = chunked if chunked > 1 else 0
        # Under the long table every call must look long: by a padded mask, or else by reaching past the switch.
        mask_width = switch.length + 1 if switch and switch.by_mask and self._cache.takes_wide_mask else 0
        first_end = switch.length + 1 if switch and not mask_width else 0

        start = self._reusable(keys, chunked) if self._long_table == bool(switch) else 0
        if not self._cache.takes_chunks:
            start, first_end = (start if start >= chunked else 0), chunked
        self._cache.rewind(start)
        self._cache.select_rows([0])
        self._cache.reserve(len(ids) + 1)
        del self._keys[start:]
        self._chunked, self._long_table, self.reused = min(start, chunked), bool(switch), start

        image_rows = yield from self._image_rows(prompt, start)
        for begin, end in plan_steps(start, chunked, len(ids), longest, first_end):
            if not quiet or end - begin > 1 or (begin - start) % _QUIET_STEPS == _QUIET_STEPS - 1:
                yield Progress(phase="reading", done=begin - start, total=len(ids) - start)
            rows = None if image_rows is None else image_rows[np.sum(ids[start:begin] < 0) : np.sum(ids[start:end] < 0)]
            logits = self._network.step(ids[None, begin:end], rows, mask_width)
            self._keys += keys[begin:end].tolist()
            self._chunked = min(end, chunked)
        self._replies = [tuple(reply)]
        last: Logits = logits[0]
        return last

    def follow(self, replies: Sequence[Sequence[int]]) -> Generator[Progress, None, list[Logits]]:
        """The logits after each reply. Equal replies share a row.

        It is one step where each is a reply of the last call and a token more, and the cache can hold them all.
        """
        wanted = [tuple(reply) for reply in replies]
        distinct = list(dict.fromkeys(wanted))
        held = {reply: row for row, reply in enumerate(self._replies)}
        same_table = self._is_long(self._cache.length + 1) == self._long_table
        if (
            same_table
            and all(reply[:-1] in held for reply in distinct)
            and (self._cache.takes_batches or not distinct[1:])
        ):
            found = self._step_together(distinct, held)
        else:
            found = {}
            for reply in sorted(distinct):
                found[reply] = yield from self.read(self._prompt, reply, quiet=same_table)
        return [found[reply] for reply in wanted]

    def keep_first_row(self) -> None:
        self._cache.select_rows([0])
        del self._replies[1:]

    def _step_together(self, replies: list[Reply], held: Mapping[Reply, int]) -> dict[Reply, Logits]:
        # A row that goes on stays in its place, so only forks are copied, and only from where they differ.
        staying = {held[reply[:-1]]: reply for reply in replies if held[reply[:-1]] < len(replies)}
        moving = (reply for reply in replies if staying.get(held[reply[:-1]]) is not reply)
        placed = [staying.get(row) or next(moving) for row in range(len(replies))]
        start = len(self._prompt.ids)
        alike = [start + common_length(old, new[:-1]) for old, new in zip(self._replies, placed, strict=False)]
        self._cache.select_rows([held[reply[:-1]] for reply in placed], alike)
        self._keys[start:], self._replies = placed[0][:-1], []
        logits = self._network.step(np.array([reply[-1:] for reply in placed], np.int64))
        self._keys.append(placed[0][-1])
        self._replies = placed
        return dict(zip(placed, logits, strict=True))

    def read_afresh(self, ids: Sequence[int], at_once: bool) -> NDArray[np.float32]:
        """The logits of each step, from an empty cache. Nothing of it is reused later."""
        self._keys, self._chunked, self._replies = [], 0, []
        self._cache.select_rows([0])
        self._cache.rewind(0)
        steps = [ids] if at_once else [[token_id] for token_id in ids]
        return np.concatenate([self._network.step(np.array([step], np.int64)) for step in steps])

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
