"""Stores the KV cache's tensors on the CPU or GPU. A slot is one sequence's cache; the scheduler tracks its tokens.

A forward pass runs on one block: a buffer for each KV tensor, with a row for each slot. A slot has its own block,
sized to fit, until it joins a batch. An idle slot therefore never slows the running slots down, however long it is.
"""

import itertools
import math
import mmap
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from engine.families.state import KVTensor
from engine.runtime.diagnosis import diagnosed
from engine.runtime.plan import Abilities
from engine.runtime.providers.base import Provider
from engine.runtime.rows import RowMover

SlotKey = Hashable
# A batch's rows are rounded up to a multiple of this, so that sequences can join it in place. Spare rows take no
# memory until written, except on Windows, which commits them at once.
ROW_STEP = 1 if sys.platform == "win32" else 8


@dataclass(eq=False)
class CacheBlock:
    """The KV cache memory of one batch: key and value buffers for `rows` sequences of up to `capacity` tokens."""

    rows: int
    capacity: int
    buffers: list[Any] = field(default_factory=list)  # NumPy arrays in a HostCache, and otherwise OrtValues.
    binding: Any = None  # The binding that owns the buffers, in a GrowingCache.


@dataclass
class CacheLocation:
    block: CacheBlock
    row: int
    length: int  # How many tokens the slot in this row has.


class KVCache(ABC):
    """Stores the attention keys and values of all sequences, each in its own slot (a row of a batch's buffers).

    This base class suits GPU memory, which Python cannot edit: a copied slot shares its source's row until the copy
    next runs, and a batch's buffers are rebuilt whenever a slot joins or leaves.
    """

    reuses_binding = True

    def __init__(self, state: Sequence[KVTensor], provider: Provider, abilities: Abilities) -> None:
        self._state, self._provider, self._abilities = state, provider, abilities
        self._locations: dict[SlotKey, CacheLocation] = {}
        self._mover = None if provider.device == "cpu" else RowMover(provider)

    def length(self, slot: SlotKey) -> int:
        return self._locations[slot].length if slot in self._locations else 0

    def keep(self, slot: SlotKey, lengths: Collection[int]) -> None:  # noqa: B027
        """Marks `lengths` as token counts that `slot` may be rewound to. Only models with recurrent state need it."""

    def cut(self, slot: SlotKey, length: int) -> None:
        """Truncates one sequence's cache (`slot`) to `length` tokens. A length of 0 frees its memory."""
        if length:
            self._locations[slot].length = length
        elif (location := self._locations.pop(slot, None)) and not self._slots_in(location.block):
            self._unbind()

    def copy(self, source: SlotKey, target: SlotKey, length: int) -> None:
        """Copies the first `length` tokens of one cache slot into another, which already holds a prefix of them."""
        self._locations[target] = replace(self._locations[source], length=length)

    def release_batches(self) -> None:
        """Frees the batch buffers by moving each sequence's cache to buffers of its own. Call it when nothing runs."""
        if batched := [[slot] for slot, location in self._locations.items() if location.block.rows > 1]:
            self._rebuild(batched)

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        """Puts these cache slots in one batch, with room for `length` tokens each. Returns them in batch order."""
        block = self._locations[slots[0]].block if slots[0] in self._locations else None
        in_block = self._slots_in(block)
        rows = [self._locations[slot].row for slot in in_block]
        is_whole_block = block and set(in_block) == set(slots) and rows == list(range(block.rows))
        if block and is_whole_block and self._has_right_capacity(block, in_block, length):
            return in_block
        self._regroup(slots, length)
        return list(slots)

    @abstractmethod
    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        """Binds the buffers of these cache slots as the model's KV inputs and outputs. Call `arrange` first."""

    def commit(self, binding: Any, slots: Sequence[SlotKey], new_tokens: int) -> None:
        """Records that a successful forward pass has added `new_tokens` tokens to the cache of each of `slots`."""
        for slot in slots:
            self._locations[slot].length += new_tokens

    def _has_right_capacity(self, block: CacheBlock, slots: Sequence[SlotKey], length: int) -> bool:
        return length <= block.capacity <= 2 * self._abilities.capacity_for(length)

    def _slots_in(self, block: CacheBlock | None) -> list[SlotKey]:
        slots = (slot for slot, location in self._locations.items() if location.block is block)
        return sorted(slots, key=lambda slot: self._locations[slot].row)

    def _regroup(self, slots: Sequence[SlotKey], length: int) -> None:
        """Moves these cache slots to a new batch. Their old batches are emptied, so that they can be freed."""
        left_behind = []
        if len(slots) > 1:
            old_blocks = {self._locations[slot].block for slot in slots if slot in self._locations}
            batched = [slot for block in old_blocks if block.rows > 1 for slot in self._slots_in(block)]
            left_behind = [[slot] for slot in batched if slot not in slots]
        self._rebuild([slots, *left_behind], length)

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> CacheBlock:
        return CacheBlock(len(slots), self._abilities.capacity_for(max(length, *map(self.length, slots))))

    def _rebuild(self, groups: Sequence[Sequence[SlotKey]], length: int = 0) -> None:
        """Moves each group of cached sequences to new buffers. The first group gets room for `length` tokens.

        Tensors move one at a time, so that the cache never exists twice. A failure leaves all these sequences uncached.
        """
        blocks = [self._new_block(slots, 0 if index else length) for index, slots in enumerate(groups)]
        old = {slot: self._locations.pop(slot) for slots in groups for slot in slots if slot in self._locations}
        sources = {location.block for location in old.values()}
        emptied = sources - {location.block for location in self._locations.values()}
        self._unbind()
        with diagnosed(self._provider.is_gpu, "allocating the KV cache"):
            for index in range(len(self._state)):
                for block, slots in zip(blocks, groups, strict=True):
                    block.buffers.append(self._new_buffer(index, block, [old.get(slot) for slot in slots]))
                for block in emptied:
                    block.buffers[index] = None
        for block, slots in zip(blocks, groups, strict=True):
            for row, slot in enumerate(slots):
                self._locations[slot] = CacheLocation(block, row, old[slot].length if slot in old else 0)

    def _new_buffer(self, index: int, block: CacheBlock, rows: Sequence[CacheLocation | None]) -> Any:
        """Builds key or value tensor number `index` for a new batch, copying each sequence from its place in `rows`."""
        tensor, filled = self._state[index], {row: old for row, old in enumerate(rows) if old and old.length}
        runs = [(source, list(run)) for source, run in itertools.groupby(filled, lambda row: filled[row].block)]
        if self._mover and len(filled) == block.rows:
            parts = [(source.buffers[index], [filled[row].row for row in run]) for source, run in runs]
            return self._mover.gather(parts, block.capacity, tensor.dtype)
        new = _zeros((block.rows, tensor.heads, block.capacity, tensor.head_size), tensor.dtype)
        for source, run in runs:
            old = self._to_array(source.buffers[index])
            for row in run:
                new[row, :, : filled[row].length] = old[filled[row].row, :, : filled[row].length]
        return self._to_buffer(new)

    def _to_array(self, buffer: Any) -> NDArray[Any]:
        return np.asarray(buffer.numpy())

    def _to_buffer(self, array: NDArray[Any]) -> Any:
        return self._provider.place(array)

    def _unbind(self) -> None:  # noqa: B027 - only a cache that reuses its binding has anything to clear
        """Clears onnxruntime's IOBinding before cache buffers are dropped, or it would keep their memory alive."""


class SharedCache(KVCache):
    """A KV cache that the model updates in place: its past (input) and present (output) tensors share one buffer."""

    _binding: Any = None
    _bound: tuple[CacheBlock, int, int] | None = None  # The block, first row and row count bound to `_binding`.

    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        first = self._locations[slots[0]]
        if (view := (first.block, first.row, len(slots))) != self._bound or binding is not self._binding:
            for tensor, value in zip(self._state, self._ort_values(*view), strict=True):
                binding.bind_ortvalue_input(tensor.past, value)
                binding.bind_ortvalue_output(tensor.present, value)
            self._binding, self._bound = binding, view

    def _ort_values(self, block: CacheBlock, first_row: int, rows: int) -> list[Any]:
        return block.buffers

    def _unbind(self) -> None:
        if self._binding is not None:
            self._binding.clear_binding_inputs()
            self._binding.clear_binding_outputs()
            self._binding = self._bound = None


class HostCache(SharedCache):
    """The KV cache on the CPU, where a sequence can join or leave a batch without the batch's buffers being rebuilt."""

    # The last one-row block that a slot left to join a batch. Reusing it is four times as fast as writing to new pages.
    _spare: CacheBlock | None = None

    def release_batches(self) -> None:
        self._spare = None
        super().release_batches()

    def copy(self, source: SlotKey, target: SlotKey, length: int) -> None:
        if target not in self._locations or self._locations[target].block.capacity < length:
            self._rebuild([[target]], length + 1)
        self._copy_tokens(self._locations[source], self._locations[target], length)

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        location = self._locations.get(slots[0])
        if len(slots) == 1 and location and self._has_right_capacity(location.block, slots, length):
            return list(slots)
        slot_counts = Counter(self._locations[slot].block for slot in slots if slot in self._locations)
        max_rows = 2 * max(len(slots), ROW_STEP)
        candidates = (block for block, _ in slot_counts.most_common() if len(slots) <= block.rows <= max_rows)
        block = next((block for block in candidates if self._has_right_capacity(block, slots, length)), None)
        if block is None:
            self._regroup(slots, length)
        else:
            self._gather(slots, block)
        return sorted(slots, key=lambda slot: self._locations[slot].row)

    def _gather(self, slots: Sequence[SlotKey], block: CacheBlock) -> None:
        """Moves these cache slots into the first rows of `block`, and moves any other slots out of those rows."""
        by_row = {self._locations[slot].row: slot for slot in self._slots_in(block)}
        front = {row: by_row.get(row) for row in range(len(slots))}
        for slot in front.values():
            if slot is not None and slot not in slots:
                self._move_out(slot)
        free_rows = (row for row, slot in front.items() if slot not in slots)
        for slot in slots:
            if slot not in front.values():
                old_block = self._locations[slot].block
                self._move(slot, CacheLocation(block, next(free_rows), 0))
                if old_block.rows == 1:
                    self._spare = old_block

    def _move_out(self, slot: SlotKey) -> None:
        spare, self._spare = self._spare, None
        if spare and self._has_right_capacity(spare, [slot], self.length(slot)):
            self._move(slot, CacheLocation(spare, 0, 0))
        else:
            self._rebuild([[slot]])

    def _move(self, slot: SlotKey, location: CacheLocation) -> None:
        self._copy_tokens(self._locations[slot], location, self.length(slot))
        self._locations[slot] = location

    def _copy_tokens(self, source: CacheLocation, target: CacheLocation, length: int) -> None:
        span = slice(target.length, length)
        for old, new in zip(source.block.buffers, target.block.buffers, strict=True):
            new[target.row, :, span] = old[source.row, :, span]
        target.length = length

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> CacheBlock:
        rows = math.ceil(len(slots) / ROW_STEP) * ROW_STEP if len(slots) > 1 else 1
        return replace(super()._new_block(slots, length), rows=rows)

    def _ort_values(self, block: CacheBlock, first_row: int, rows: int) -> list[Any]:
        return [self._provider.place(array[first_row : first_row + rows]) for array in block.buffers]

    def _to_array(self, buffer: Any) -> NDArray[Any]:
        return np.asarray(buffer)

    def _to_buffer(self, array: NDArray[Any]) -> Any:
        return array


class FixedCache(SharedCache):
    """DirectML's KV cache, which is allocated once at a fixed size and holds one sequence at a time."""

    def __init__(self, state: Sequence[KVTensor], provider: Provider, abilities: Abilities) -> None:
        super().__init__(state, provider, abilities)
        self._rebuild([[None]])
        self._block = self._locations.pop(None).block

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        [slot] = slots
        self._locations = {slot: CacheLocation(self._block, 0, self.length(slot))}
        return [slot]

    def _unbind(self) -> None:
        """Leaves the cache's buffers bound to the onnxruntime session, because they are never freed."""


class GrowingCache(KVCache):
    """A KV cache for models that cannot update it in place: each forward pass outputs a longer copy for the next."""

    # A binding owns its present tensors, so an interrupted step on the same binding would destroy the cache.
    reuses_binding = False

    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        for tensor, value in zip(self._state, self._locations[slots[0]].block.buffers, strict=True):
            binding.bind_ortvalue_input(tensor.past, value)
            binding.bind_output(tensor.present, self._provider.device)

    def commit(self, binding: Any, slots: Sequence[SlotKey], new_tokens: int) -> None:
        block = self._locations[slots[0]].block
        presents = binding.get_outputs()[1 : 1 + len(self._state)]
        block.buffers, block.binding, block.capacity = presents, binding, block.capacity + new_tokens
        super().commit(binding, slots, new_tokens)

    def _has_right_capacity(self, block: CacheBlock, slots: Sequence[SlotKey], length: int) -> bool:
        return all(self.length(slot) == block.capacity for slot in slots)

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> CacheBlock:
        return CacheBlock(len(slots), self.length(slots[0]))

    def _to_buffer(self, array: NDArray[Any]) -> Any:
        """Wraps the array in an OrtValue on the CPU, which the next bind copies to the device."""
        return ort.OrtValue.ortvalue_from_numpy(array)


def fixed_capacity(state: Sequence[KVTensor], length: int, context_length: int) -> int:
    """Returns how many tokens a KV cache made for `length` holds, as DirectML rounds buffers up to a power of two."""
    per_token = max(tensor.bytes_per_token for tensor in state)
    return min(context_length, (1 << (length * per_token - 1).bit_length()) // per_token)


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Returns zeros in mapped pages, which take no memory until written and return to the system when freed."""
    if 0 in shape:
        return np.zeros(shape, dtype)
    # Unix needs ACCESS_COPY for a private mapping. On Windows, that would count twice against the commit limit.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=access)
    return np.frombuffer(pages, dtype).reshape(shape)
