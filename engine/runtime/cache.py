"""The KV cache, on the provider's device. Which tokens a slot stands for is the scheduler's business.

A step takes one block: a buffer for each state tensor, with a row for each slot. A slot has a block to itself, as
large as it needs, until it joins a batch. So an idle slot costs the running ones nothing, whatever its length.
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
# Spare rows let sequences join a batch in place. They are free until written, but Windows commits them at once.
ROW_STEP = 1 if sys.platform == "win32" else 8


@dataclass(eq=False)
class Block:
    """`buffers` are arrays where the cache is on the host, and else OrtValues, which may live inside a `binding`."""

    rows: int
    capacity: int
    buffers: list[Any] = field(default_factory=list)
    binding: Any = None


@dataclass
class CacheLocation:
    block: Block
    row: int
    length: int


class KVCache(ABC):
    """For memory that cannot be reached into. A copy shares its source's row, and a changed block is built anew."""

    reuses_binding = True

    def __init__(self, state: Sequence[KVTensor], provider: Provider, abilities: Abilities) -> None:
        self._state, self._provider, self._abilities = state, provider, abilities
        self._places: dict[SlotKey, CacheLocation] = {}
        self._mover = RowMover(provider) if provider.is_gpu else None

    @property
    def tokens(self) -> int:
        """How many its buffers have room for."""
        return sum(block.rows * block.capacity for block in {place.block for place in self._places.values()})

    def length(self, slot: SlotKey) -> int:
        return self._places[slot].length if slot in self._places else 0

    def keep(self, slot: SlotKey, lengths: Collection[int]) -> None:  # noqa: B027
        """Keys and values need no snapshots to be cut to those lengths."""

    def cut(self, slot: SlotKey, length: int) -> None:
        """At 0 its memory is given back."""
        if length:
            self._places[slot].length = length
        elif (place := self._places.pop(slot, None)) and not self._residents(place.block):
            self._unbind()

    def copy(self, source: SlotKey, target: SlotKey, length: int) -> None:
        """Extends `target`, which holds a beginning of `source`, to `length` tokens of it."""
        self._places[target] = replace(self._places[source], length=length)

    def settle(self) -> None:
        """Gives the batches' memory back, once nothing runs."""
        if batched := [[slot] for slot, place in self._places.items() if place.block.rows > 1]:
            self._rebuild(batched)

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        """Makes them the rows of one block, with room for `length` tokens. Returns them in the order of those rows."""
        block = self._places[slots[0]].block if slots[0] in self._places else None
        residents = self._residents(block)
        is_theirs = {*residents} == {*slots} and [self._places[slot].row for slot in residents] == [*range(len(slots))]
        if block and is_theirs and block.rows == len(slots) and self._suits(block, residents, length):
            return residents
        self._regroup(slots, length)
        return list(slots)

    @abstractmethod
    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        """Before a step on slots that have just been arranged."""

    def commit(self, binding: Any, slots: Sequence[SlotKey], new: int) -> None:
        """After that step."""
        for slot in slots:
            self._places[slot].length += new

    def _suits(self, block: Block, slots: Sequence[SlotKey], length: int) -> bool:
        needed = self._abilities.capacity_for(length)
        return length <= block.capacity <= 2 * needed

    def _residents(self, block: Block | None) -> list[SlotKey]:
        slots = (slot for slot, place in self._places.items() if place.block is block)
        return sorted(slots, key=lambda slot: self._places[slot].row)

    def _regroup(self, slots: Sequence[SlotKey], length: int) -> None:
        """Those whom a batch leaves behind move out too, so that its old block can go."""
        left = {self._places[slot].block for slot in slots if slot in self._places} if slots[1:] else set()
        others = [slot for block in left if block.rows > 1 for slot in self._residents(block) if slot not in slots]
        self._rebuild([slots, *([slot] for slot in others)], length)

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> Block:
        return Block(len(slots), self._abilities.capacity_for(max(length, *map(self.length, slots))))

    def _rebuild(self, groups: Sequence[Sequence[SlotKey]], length: int = 0) -> None:
        """A new block for each group, the first with room for `length` tokens.

        One tensor at a time, so that the cache never exists twice. If that fails half way, their slots are empty.
        """
        blocks = [self._new_block(slots, 0 if index else length) for index, slots in enumerate(groups)]
        old = {slot: self._places.pop(slot) for slots in groups for slot in slots if slot in self._places}
        sources = {place.block for place in old.values()}
        emptied = sources - {place.block for place in self._places.values()}
        self._unbind()
        with diagnosed(self._provider.is_gpu, "making room for the cache"):
            for index in range(len(self._state)):
                for block, slots in zip(blocks, groups, strict=True):
                    block.buffers.append(self._new_buffer(index, block, [old.get(slot) for slot in slots]))
                for block in emptied:
                    block.buffers[index] = None
        for block, slots in zip(blocks, groups, strict=True):
            for row, slot in enumerate(slots):
                self._places[slot] = CacheLocation(block, row, old[slot].length if slot in old else 0)

    def _new_buffer(self, index: int, block: Block, rows: Sequence[CacheLocation | None]) -> Any:
        tensor, filled = self._state[index], {row: place for row, place in enumerate(rows) if place and place.length}
        runs = [(source, list(run)) for source, run in itertools.groupby(filled, lambda row: filled[row].block)]
        if self._mover and len(filled) == block.rows:
            parts = [(source.buffers[index], [filled[row].row for row in run]) for source, run in runs]
            return self._mover.gather(parts, block.capacity, tensor.dtype)
        new = _zeros(tensor.shape(block.rows, block.capacity), tensor.dtype)
        for source, run in runs:
            old = self._read(source.buffers[index])
            for row in run:
                new[row, :, : filled[row].length] = old[filled[row].row, :, : filled[row].length]
        return self._store(new)

    def _read(self, buffer: Any) -> NDArray[Any]:
        array: NDArray[Any] = buffer.numpy()
        return array

    def _store(self, array: NDArray[Any]) -> Any:
        return self._provider.place(array)

    def _unbind(self) -> None:  # noqa: B027 - only a binding that is reused can hold on to memory
        """Called before a block may go."""


class SharedCache(KVCache):
    """Past and present are one buffer, written in place. It grows with use."""

    def __init__(self, state: Sequence[KVTensor], provider: Provider, abilities: Abilities) -> None:
        super().__init__(state, provider, abilities)
        self._binding: Any = None
        self._bound: tuple[Block, int, int] | None = None

    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        first = self._places[slots[0]]
        if (view := (first.block, first.row, len(slots))) != self._bound or binding is not self._binding:
            for tensor, value in zip(self._state, self._values(*view), strict=True):
                binding.bind_ortvalue_input(tensor.past, value)
                binding.bind_ortvalue_output(tensor.present, value)
            self._binding, self._bound = binding, view

    def _values(self, block: Block, first: int, rows: int) -> list[Any]:
        return block.buffers

    def _unbind(self) -> None:
        if self._binding is not None:
            self._binding.clear_binding_inputs()
            self._binding.clear_binding_outputs()
            self._binding = self._bound = None


class HostCache(SharedCache):
    """On the CPU a step can take a view of some rows, so slots join and leave a batch without moving the others."""

    # The block that a slot last left for a batch. Writing to it takes a quarter of the time that new pages take.
    _spare: Block | None = None

    def settle(self) -> None:
        self._spare = None
        super().settle()

    def copy(self, source: SlotKey, target: SlotKey, length: int) -> None:
        if target not in self._places or self._places[target].block.capacity < length:
            self._rebuild([[target]], length + 1)
        self._write(self._places[source], self._places[target], length)

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        if len(slots) == 1 and (place := self._places.get(slots[0])) and self._suits(place.block, slots, length):
            return list(slots)
        homes = Counter(self._places[slot].block for slot in slots if slot in self._places)
        most_rows = 2 * max(len(slots), ROW_STEP)
        roomy = (block for block, _ in homes.most_common() if len(slots) <= block.rows <= most_rows)
        block = next((block for block in roomy if self._suits(block, slots, length)), None)
        if block is None:
            self._regroup(slots, length)
        else:
            self._gather(slots, block)
        return sorted(slots, key=lambda slot: self._places[slot].row)

    def _gather(self, slots: Sequence[SlotKey], block: Block) -> None:
        """Into the block's first rows."""
        by_row = {self._places[slot].row: slot for slot in self._residents(block)}
        front = {row: by_row.get(row) for row in range(len(slots))}
        for slot in front.values():
            if slot is not None and slot not in slots:
                self._move_out(slot)
        holes = (row for row, slot in front.items() if slot not in slots)
        for slot in slots:
            if slot not in front.values():
                left = self._places[slot].block
                self._move(slot, CacheLocation(block, next(holes), 0))
                self._spare = left if left.rows == 1 else self._spare

    def _move_out(self, slot: SlotKey) -> None:
        spare, self._spare = self._spare, None
        if spare and self._suits(spare, [slot], self.length(slot)):
            self._move(slot, CacheLocation(spare, 0, 0))
        else:
            self._rebuild([[slot]])

    def _move(self, slot: SlotKey, place: CacheLocation) -> None:
        self._write(self._places[slot], place, self.length(slot))
        self._places[slot] = place

    def _write(self, source: CacheLocation, target: CacheLocation, length: int) -> None:
        span = slice(target.length, length)
        for old, new in zip(source.block.buffers, target.block.buffers, strict=True):
            new[target.row, :, span] = old[source.row, :, span]
        target.length = length

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> Block:
        rows = -(-len(slots) // ROW_STEP) * ROW_STEP if slots[1:] else 1
        return replace(super()._new_block(slots, length), rows=rows)

    def _values(self, block: Block, first: int, rows: int) -> list[Any]:
        return [self._provider.place(array[first : first + rows]) for array in block.buffers]

    def _read(self, buffer: Any) -> NDArray[Any]:
        array: NDArray[Any] = buffer
        return array

    def _store(self, array: NDArray[Any]) -> Any:
        return array


class FixedCache(SharedCache):
    """DirectML's: one row of one size, for the life of the process, which each slot in turn has to itself."""

    def __init__(self, state: Sequence[KVTensor], provider: Provider, abilities: Abilities) -> None:
        super().__init__(state, provider, abilities)
        self._rebuild([[None]])
        self._block = self._places.pop(None).block

    @property
    def tokens(self) -> int:
        return self._block.capacity

    def arrange(self, slots: Sequence[SlotKey], length: int) -> list[SlotKey]:
        [slot] = slots
        self._places = {slot: CacheLocation(self._block, 0, self.length(slot))}
        return [slot]

    def _unbind(self) -> None:
        """Its block never goes."""


class GrowingCache(KVCache):
    """For graphs that cannot write in place: each step returns a longer present, which is the next past."""

    # The presents live inside their binding, and a step that is interrupted would take them with it.
    reuses_binding = False

    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        for tensor, value in zip(self._state, self._places[slots[0]].block.buffers, strict=True):
            binding.bind_ortvalue_input(tensor.past, value)
            binding.bind_output(tensor.present, self._provider.name)

    def commit(self, binding: Any, slots: Sequence[SlotKey], new: int) -> None:
        block = self._places[slots[0]].block
        presents = binding.get_outputs()[1 : 1 + len(self._state)]
        block.buffers, block.binding, block.capacity = presents, binding, block.capacity + new
        super().commit(binding, slots, new)

    def _suits(self, block: Block, slots: Sequence[SlotKey], length: int) -> bool:
        return all(self.length(slot) == block.capacity for slot in slots)

    def _new_block(self, slots: Sequence[SlotKey], length: int) -> Block:
        return Block(len(slots), self.length(slots[0]))

    def _store(self, array: NDArray[Any]) -> Any:
        """The next bind copies it to the device."""
        return ort.OrtValue.ortvalue_from_numpy(array)


def fixed_capacity(state: Sequence[KVTensor], length: int, context: int) -> int:
    """DirectML rounds each buffer up to a power of two, so take all the tokens that such a buffer holds."""
    per_token = max(tensor.bytes_per_token for tensor in state)
    return min(context, (1 << (length * per_token - 1).bit_length()) // per_token)


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Pages straight from the system cost nothing until written, and go back to it when freed."""
    if 0 in shape:
        return np.zeros(shape, dtype)
    # Private on Unix. On Windows the plain kind is, and a copy-on-write one would count twice against its limit.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=access)
    return np.frombuffer(pages, dtype).reshape(shape)
