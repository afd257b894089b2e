"""The cache of a model with both attention and recurrent layers, whose state can only be rewound to a saved snapshot.

A forward pass never overwrites recurrent state, so interrupting it is safe, and snapshots and branches need no copy.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from engine.families.state import RecurrentTensor
from engine.runtime.cache import KVCache, SlotKey
from engine.runtime.diagnosis import diagnosed
from engine.runtime.providers.base import Provider


@dataclass(eq=False)
class _StateBatch:
    rows: int
    values: list[Any]  # An OrtValue on the device for each recurrent tensor, with a row for each sequence.


class _StateRow(NamedTuple):
    batch: _StateBatch
    number: int  # The row of `batch` that has one sequence's state.


class HybridCache:
    """A KV cache plus recurrent layers' state, so a sequence can be rewound or copied only where a state was saved."""

    def __init__(self, kv: KVCache, tensors: Sequence[RecurrentTensor], provider: Provider) -> None:
        self._kv, self._tensors, self._provider = kv, tensors, provider
        self.reuses_binding, self.length, self.arrange = kv.reuses_binding, kv.length, kv.arrange
        self._by_length: dict[SlotKey, dict[int, _StateRow]] = {}
        self._snapshot_lengths: dict[SlotKey, Collection[int]] = {}
        # The input and output of the current step. Between steps, `_present` is a spare batch to reuse, or None.
        self._past: _StateBatch | None = None
        self._present: _StateBatch | None = None

    def keep(self, slot: SlotKey, lengths: Collection[int]) -> None:
        self._snapshot_lengths[slot] = lengths
        self._prune(slot)

    def cut(self, slot: SlotKey, length: int) -> None:
        self._kv.cut(slot, length)
        if length:
            self._prune(slot)
        else:
            self._by_length.pop(slot, None)
            self._snapshot_lengths.pop(slot, None)

    def copy(self, source: SlotKey, target: SlotKey, length: int) -> None:
        self._kv.copy(source, target, length)
        shared = {at: row for at, row in self._by_length[source].items() if at <= length}
        self._by_length[target] = self._by_length.get(target, {}) | shared

    def release_batches(self) -> None:
        self._kv.release_batches()
        self._past = self._present = None
        with diagnosed(self._provider.is_gpu, "allocating the KV cache"):
            self._split_batches()

    def bind(self, binding: Any, slots: Sequence[SlotKey]) -> None:
        self._kv.bind(binding, slots)
        rows = [self._by_length[slot][length] if (length := self.length(slot)) else None for slot in slots]
        batch = rows[0].batch if rows[0] else None
        is_whole_batch = batch and rows == [_StateRow(batch, number) for number in range(batch.rows)]
        self._past = batch if batch and is_whole_batch else self._gather(rows)
        if self._present is None or self._present.rows != len(slots):
            shapes = (((len(slots), *tensor.row_shape), tensor.dtype) for tensor in self._tensors)
            self._present = _StateBatch(len(slots), [self._provider.allocate(*shape) for shape in shapes])
        for tensor, past, present in zip(self._tensors, self._past.values, self._present.values, strict=True):
            binding.bind_ortvalue_input(tensor.past, past)
            binding.bind_ortvalue_output(tensor.present, present)

    def commit(self, binding: Any, slots: Sequence[SlotKey], new_tokens: int) -> None:
        assert self._present
        self._kv.commit(binding, slots, new_tokens)
        for number, slot in enumerate(slots):
            self._by_length.setdefault(slot, {})[self.length(slot)] = _StateRow(self._present, number)
            self._prune(slot)
        self._split_batches(excluding=self._present)
        is_needed = any(row.batch is self._past for rows in self._by_length.values() for row in rows.values())
        self._present = None if is_needed else self._past
        self._past = None

    def _prune(self, slot: SlotKey) -> None:
        """Drops a sequence's saved recurrent states, except the current one and the earlier ones marked by `keep`."""
        length = self.length(slot)
        kept = [length, *(at for at in self._snapshot_lengths.get(slot, ()) if at < length)]
        self._by_length[slot] = {at: row for at, row in self._by_length.get(slot, {}).items() if at in kept}

    def _split_batches(self, excluding: _StateBatch | None = None) -> None:
        """Copies each recurrent state still in use out of its batch tensor, so that the batch can be freed."""
        moved: dict[_StateRow, _StateRow] = {}
        for rows in self._by_length.values():
            for at, row in rows.items():
                if row.batch.rows > 1 and row.batch is not excluding:
                    rows[at] = moved[row] = moved.get(row) or _StateRow(self._gather([row]), 0)

    def _gather(self, rows: Sequence[_StateRow | None]) -> _StateBatch:
        """Stacks copies of recurrent states into a new batch. A None in `rows` gets the initial state, all zeros."""
        batches, values = {row.batch for row in rows if row}, []
        for index, tensor in enumerate(self._tensors):
            arrays = {batch: batch.values[index].numpy() for batch in batches}
            empty = np.zeros(tensor.row_shape, tensor.dtype)
            stacked = np.stack([arrays[row.batch][row.number] if row else empty for row in rows])
            values.append(self._provider.place(stacked))
        return _StateBatch(len(rows), values)
