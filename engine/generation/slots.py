"""Tracks which tokens each slot of the KV cache contains, and which prefix a new sequence can reuse.

A slot is the cache of one sequence. This module does the bookkeeping, and the runner's cache owns the tensors.

Multi-token steps give the same numbers however the text is divided, and so do single-token steps, but the two kinds
differ slightly from each other. A request must always give the same tokens, so a prompt is always prefilled in chunks,
with any text given to its reply. The rest is always decoded one token at a time, except for speculative tokens.
A cached token is reused only if it would be computed by the same kind of step again. The one exception is DirectML's
"quick turns", which decode a prompt's new tokens one at a time when that is faster than prefilling the whole chat.

Flash attention on the CPU adds a third kind. It cuts a step into blocks of tokens, and a lone token, one that is alone
in the last block, is rounded differently. onnxruntime-genai prefills a prompt in one step, so chunks are cut to match:
the prompt's last token is lone exactly if it would be in one step, and no other token ever is.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from engine.core.tokens import Ids
from engine.runtime.plan import MAX_SNAPSHOTS, Abilities

MAX_IDLE_SLOTS = 8
# This is added to the key of a speculative token: a reply token that runs in a multi-token step, as drafts do.
SPECULATIVE = 1 << 32
# Prefilling one token again costs about as much as copying this many cached tokens.
_COPIES_PER_PREFILL = 32
# A snapshot is taken this many tokens before the end of a prompt. A retry runs the last tokens again, and the chat
# template may render them differently in the next turn.
_PROMPT_TAIL = 16
_REPLY_SNAPSHOT_EVERY = 64


class SlotStorage(Protocol):
    """The operations on the KV cache's tensors that SlotManager needs: truncating, copying and keeping snapshots."""

    def cut(self, slot: "Slot", length: int, /) -> None: ...

    def copy(self, source: "Slot", target: "Slot", length: int, /) -> None: ...

    def keep(self, slot: "Slot", lengths: Collection[int], /) -> None: ...


@dataclass(frozen=True, eq=False)
class TargetPrefix:
    """The tokens after which a sequence needs logits next, with which of them to prefill and which to decode."""

    # One key per token: its id, plus SPECULATIVE where that applies. A picture's tokens have negative keys.
    keys: Ids
    # This many leading tokens are prefilled in chunks, and the rest are decoded.
    chunked: int
    # Whether the tokens use LongRoPE's rotary table for long contexts.
    long_table: bool
    # At most this many tokens may come from the cache, since the logits of the later ones are needed.
    max_reused: int
    # Draft tokens to verify in the same step as the last token.
    draft: tuple[int, ...] = ()
    # The sizes of the blocks into which attention cuts a step.
    query_blocks: tuple[int, ...] = ()

    @classmethod
    def of(cls, keys: Ids, chunked: int, abilities: Abilities) -> "TargetPrefix":
        """Builds a TargetPrefix from token ids (`keys`). The first `chunked` are prefilled, if the model allows."""
        switch = abilities.rope_switch
        chunked = chunked if abilities.takes_chunks else min(chunked, abilities.longest_step)
        is_long = switch is not None and len(keys) > switch.length
        if switch and is_long:
            # When a reply crosses the LongRoPE switch, all tokens up to the switch are prefilled again.
            chunked = max(chunked, switch.length + 1)
        return cls(keys, chunked if chunked > 1 else 0, is_long, len(keys) - 1, query_blocks=abilities.query_blocks)

    @property
    def has_lone_token(self) -> bool:
        """Whether the last prefilled token is alone in its block of attention."""
        return bool(self.lone_blocks(self.chunked))

    def lone_blocks(self, step: int) -> list[int]:
        """Returns the block sizes that leave the last token of a step of `step` tokens alone in its block."""
        return [size for size in self.query_blocks if step % size == 1]

    def with_draft(self, speculative: Sequence[bool], draft: tuple[int, ...], abilities: Abilities) -> "TargetPrefix":
        """Returns a copy with `draft` tokens to verify. `speculative` flags the last tokens that run like drafts."""
        switch, keys = abilities.rope_switch, self.keys.copy()
        # A multi-token step cannot cross the LongRoPE switch or the end of the context, so flags and draft stop there.
        limit = (switch.length if switch and not self.long_table else abilities.context_length) - 1
        positions = len(keys) - len(speculative) + np.flatnonzero(speculative)
        keys[positions[(self.chunked <= positions) & (positions < limit)]] += SPECULATIVE
        return replace(self, keys=keys, draft=draft[: limit - len(keys)] if keys[-1] >= SPECULATIVE else ())

    def identity(self) -> tuple[bytes, int, tuple[int, ...]]:
        """Returns a hashable key that is equal for two prefixes whose logits need to be computed only once."""
        return self.keys.tobytes(), self.chunked, self.draft

    def next_end(self, start: int, size: int, min_end: int = 0) -> int:
        """Returns the token position where a forward pass from `start` ends. A prefill chunk has 2 or more tokens."""
        if start >= self.chunked:
            return start + 1
        ends = range(max(start + size, min_end), self.chunked)
        return next((end for end in ends if self.allows_chunk(start, end)), self.chunked)

    def allows_chunk(self, start: int, end: int) -> bool:
        """Returns whether a chunk before the prompt's last one may have the tokens from `start` to `end`."""
        return end - start > 1 and not self.lone_blocks(end - start) and self.can_resume_at(end)

    def can_resume_at(self, length: int) -> bool:
        """Returns whether the tokens after the first `length` can be computed as if nothing had been cached."""
        rest = self.chunked - length
        return rest <= 0 or (rest > 1 and self.lone_blocks(rest) == self.lone_blocks(self.chunked))


@dataclass(eq=False)
class Slot:
    """Records which tokens one sequence's KV cache holds (`keys`), and how many were prefilled (`chunked`)."""

    keys: Ids = field(default_factory=lambda: np.zeros(0, np.int64))
    chunked: int = 0
    long_table: bool = False
    has_lone_token: bool = False  # Whether the last prefilled token was alone in its block of attention.
    # Recurrent state cannot be cut to any length. It can only be rolled back to one of these lengths.
    snapshots: tuple[int, ...] = ()
    # Where the slot's target diverges from the most similar cached text, which is a good place for a snapshot.
    diverges_at: int = 0

    @property
    def length(self) -> int:
        return len(self.keys)


class SlotManager:
    """Allocates, reuses and evicts slots, each of which is the KV cache of one sequence.

    A slot is `running`, `waiting` (preempted or paused) or idle. Idle slots are the prefix cache. Idle and waiting
    slots share the memory of `spare_tokens` tokens. `prefers_steps(steps, prompt_tokens)`, for a cache that can only
    prefill from empty, says whether that many decode steps are faster than prefilling the whole prompt again.
    """

    def __init__(
        self, storage: SlotStorage, abilities: Abilities, prefers_steps: Callable[[int, int], bool] | None = None
    ) -> None:
        self._storage, self._abilities, self._prefers_steps = storage, abilities, prefers_steps
        self._oldest_first: dict[Slot, None] = {}
        self.running: set[Slot] = set()
        self.waiting: set[Slot] = set()
        self.spare_tokens = 0

    def __contains__(self, slot: object) -> bool:
        return slot in self._oldest_first

    def __iter__(self) -> Iterator[Slot]:
        return iter(self._oldest_first)

    def longest_reusable(self, target: TargetPrefix) -> int:
        """Returns how many of the leading tokens of `target` can be reused from the KV cache."""
        return max((self._reusable_length(slot, target) for slot in self), default=0)

    def claim(self, target: TargetPrefix) -> Slot | None:
        """Reserves and returns an idle KV cache slot holding all of `target` but its last token, or returns None."""
        prefix = target.keys[:-1].tobytes()
        for slot in reversed(self._oldest_first):
            is_compatible = _is_prefilled_alike(slot, target) and slot.long_table == target.long_table
            if is_compatible and slot.keys.tobytes() == prefix and self._is_idle(slot):
                return self._use(slot)
        return None

    def acquire(self, target: TargetPrefix) -> Slot | None:
        """Reserves a KV cache slot that is new or cheap to overwrite. Returns None if the cache's only slot is busy."""
        idle = self._idle()
        candidates = [slot for slot in idle if self._is_cheap_to_overwrite(slot, target)]
        # When the prefix cache is full, its least recently used slot would be evicted anyway. That slot already has
        # its memory, and perhaps a prefix of the target.
        if len(idle) >= MAX_IDLE_SLOTS:
            candidates.append(idle[0])
        if candidates:
            return self._use(max(candidates, key=lambda slot: self._reusable_length(slot, target)))
        if not self._abilities.takes_batches:
            if self.running:
                return None
            self.clear()
        return self._use(Slot())

    def reuse_prefix(self, slot: Slot, target: TargetPrefix) -> None:
        """Makes the KV cache `slot` hold the longest cached prefix of `target`, copied from another slot if need be."""
        kept = self._reusable_length(slot, target)
        source = max(self, key=lambda other: self._reusable_length(other, target))
        if not self._abilities.can_cut:
            slot.diverges_at = max(slot.diverges_at, *(self._matching_length(other, target) for other in self))
            slot.snapshots = tuple(at for at in slot.snapshots if at <= kept)
        length = self._reusable_length(source, target)
        self._storage.cut(slot, kept)
        if length > kept:
            self._storage.copy(source, slot, length)
            slot.snapshots += tuple(at for at in source.snapshots if kept < at <= length)
            # Copying only the few tokens that every prompt starts with does not count as a use of the source.
            if 2 * length > source.length:
                self._touch(source)
        self.extend(slot, target, length)

    def extend(self, slot: Slot, target: TargetPrefix, length: int) -> None:
        """Records that `slot` caches the first `length` tokens of `target`, and snapshots recurrent state if due."""
        slot.keys, slot.chunked, slot.long_table = target.keys[:length], min(length, target.chunked), target.long_table
        slot.has_lone_token = length >= target.chunked and target.has_lone_token
        if not self._abilities.can_cut:
            snapshots, decoded = set(slot.snapshots), length - target.chunked
            if length and (decoded <= 0 or decoded % _REPLY_SNAPSHOT_EVERY == 0):
                snapshots.add(length)
            slot.snapshots = _thin_out(snapshots, target)
            self._storage.keep(slot, slot.snapshots)

    def snapshot_points(self, slot: Slot, target: TargetPrefix) -> list[int]:
        """Returns the token positions, in order, where prefill should pause to snapshot a model's recurrent state."""
        if self._abilities.can_cut:
            return []
        tail = _tail_start(target)
        points = [slot.diverges_at, tail] if slot.length + _PROMPT_TAIL <= slot.diverges_at < tail - 1 else [tail]
        ends = ((end for end in range(at, slot.length, -1) if target.allows_chunk(slot.length, end)) for at in points)
        return [latest for candidates in ends if (latest := next(candidates, 0))]

    def trim(self) -> None:
        """Evicts idle KV cache slots whose prompt a newer slot also has, then the oldest, to fit `spare_tokens`.

        Idle slots go before those of waiting sequences. When nothing runs, the most recently used slot always stays.
        """
        newest, slots = next(reversed(self._oldest_first), None), list(self)
        for index, slot in enumerate(slots):
            if self._is_idle(slot) and any(_contains_prompt_of(newer, slot) for newer in slots[index + 1 :]):
                self._drop(slot)
        for slot in self._idle()[:-MAX_IDLE_SLOTS]:
            self._drop(slot)
        evictable = [*self._idle(), *(slot for slot in self if slot in self.waiting)]
        excess = sum(map(self._size_in_tokens, evictable)) - self.spare_tokens
        for slot in evictable:
            if excess > 0 and (self.running or slot is not newest):
                excess -= self._size_in_tokens(slot)
                self._drop(slot)

    def clear(self) -> None:
        for slot in list(self):
            self._drop(slot)

    def _reusable_length(self, slot: Slot, target: TargetPrefix) -> int:
        """Returns how many tokens cached in `slot` are reusable for `target`. Recurrent state needs a snapshot."""
        length = self._matching_length(slot, target)
        if self._abilities.can_cut:
            return length
        least = 0 if self._abilities.takes_chunks else target.chunked
        lengths = (at for at in (*slot.snapshots, slot.length) if least <= at <= length and target.can_resume_at(at))
        return max(lengths, default=0)

    def _matching_length(self, slot: Slot, target: TargetPrefix) -> int:
        """Returns how many tokens of `slot` could be reused for `target` if the slot could be cut to any length."""
        if slot.long_table != target.long_table:
            return 0
        length = min(_common_prefix_length(slot.keys, target.keys), target.max_reused)
        if self._is_quick_turn(target, length):
            return length
        if not _is_prefilled_alike(slot, target) or length < target.chunked:
            length = min(length, slot.chunked - slot.has_lone_token, target.chunked - target.has_lone_token)
            while length > 0 and not target.can_resume_at(length):
                length -= 1
        return length if length >= target.chunked or self._abilities.takes_chunks else 0

    def _is_quick_turn(self, target: TargetPrefix, length: int) -> bool:
        """Returns whether to decode the prompt's uncached tokens one by one, instead of prefilling the whole prompt."""
        # A single-token step before the LongRoPE switch would use the short rotary table.
        switch = self._abilities.rope_switch
        least = switch.length if switch and target.long_table else 1
        if self._prefers_steps is None or length < least or not self._abilities.can_cut:
            return False
        return self._prefers_steps(target.chunked - length, target.chunked)

    def _is_cheap_to_overwrite(self, slot: Slot, target: TargetPrefix) -> bool:
        """Returns whether `target` shares nearly all the prompt cached in `slot`, or `slot` is too big to keep."""
        if not self._abilities.takes_batches:
            return True
        # Losing the slot's reply costs nothing, since a reply is prefilled again when it becomes chat history.
        common = _common_prefix_length(slot.keys, target.keys)
        return (slot.chunked - common) * _COPIES_PER_PREFILL <= common or self._size_in_tokens(slot) > self.spare_tokens

    def _size_in_tokens(self, slot: Slot) -> int:
        return self._abilities.capacity_for(slot.length) + (len(slot.snapshots) + 1) * self._abilities.snapshot_tokens

    def _is_idle(self, slot: Slot) -> bool:
        return slot not in self.running and slot not in self.waiting

    def _idle(self) -> list[Slot]:
        return list(filter(self._is_idle, self))

    def _touch(self, slot: Slot) -> Slot:
        self._oldest_first.pop(slot, None)
        self._oldest_first[slot] = None
        return slot

    def _use(self, slot: Slot) -> Slot:
        self.running.add(slot)
        slot.diverges_at = 0
        return self._touch(slot)

    def _drop(self, slot: Slot) -> None:
        del self._oldest_first[slot]
        self.waiting.discard(slot)
        self.running.discard(slot)
        self._storage.cut(slot, 0)


def _thin_out(snapshots: set[int], target: TargetPrefix) -> tuple[int, ...]:
    """Drops closely spaced snapshots, the older ones first, down to MAX_SNAPSHOTS. The prompt's last two are kept."""
    kept = sorted(snapshots)
    while len(kept) > MAX_SNAPSHOTS:
        worth = {at: (at - before) / (kept[-1] - before) ** 0.5 for before, at in itertools.pairwise([0, *kept])}
        kept.remove(min(worth.keys() - {target.chunked, _tail_start(target)}, key=worth.__getitem__))
    return tuple(kept)


def _tail_start(target: TargetPrefix) -> int:
    """Returns the token position of the last snapshot before the end of a prompt."""
    return next(filter(target.can_resume_at, range(target.chunked - _PROMPT_TAIL, 0, -1)), 0)


def _is_prefilled_alike(slot: Slot, target: TargetPrefix) -> bool:
    return slot.chunked == target.chunked and slot.has_lone_token == target.has_lone_token


def _contains_prompt_of(slot: Slot, other: Slot) -> bool:
    is_compatible = slot.long_table == other.long_table and slot.chunked >= other.chunked
    return is_compatible and _common_prefix_length(slot.keys, other.keys) >= other.chunked


def _common_prefix_length(first: Ids, second: Ids) -> int:
    size = min(len(first), len(second))
    differences = np.flatnonzero(first[:size] != second[:size])
    return int(differences[0]) if len(differences) else size
