"""The key-value cache. It holds tensors only; which tokens they stand for is the Reader's business."""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from engine.runtime.signature import CacheSlot

GROWTH_STEP = 256


class KVCache(ABC):
    """`length` tokens in each of `rows` rows. The flags say what the loop may ask of it."""

    takes_chunks = True
    takes_batches = True
    takes_wide_mask = False

    def __init__(self, slots: Sequence[CacheSlot]) -> None:
        self.slots = slots
        self.rows = 1
        self.length = 0

    def rewind(self, length: int) -> None:
        self.length = length

    @abstractmethod
    def reserve(self, length: int) -> None:
        """Says how long the cache is about to be, so that it can grow once, or give memory back."""

    @abstractmethod
    def select_rows(self, rows: Sequence[int]) -> None:
        """The new rows, by old index: repeat one to fork it, leave one out to drop it."""

    @abstractmethod
    def bind(self, binding: Any, length: int) -> None:
        """Before a step that needs room for `length` tokens. The logits are bound first."""

    def commit(self, binding: Any, length: int) -> None:
        """After that step."""
        self.length = length


class SharedCache(KVCache):
    """Past and present are one buffer, written in place. It grows with use."""

    takes_wide_mask = True

    def __init__(self, slots: Sequence[CacheSlot]) -> None:
        super().__init__(slots)
        self.capacity = 0
        self._arrays: list[NDArray[Any]] = [np.zeros(slot.shape(1, 0), slot.dtype) for slot in slots]
        self._binding: Any = None

    def reserve(self, length: int) -> None:
        needed = -(-length // GROWTH_STEP) * GROWTH_STEP
        if not needed <= self.capacity <= 2 * needed:
            self._reallocate(range(self.rows), needed)

    def select_rows(self, rows: Sequence[int]) -> None:
        if list(rows) != list(range(self.rows)):
            self._reallocate(rows, self.capacity)

    def bind(self, binding: Any, length: int) -> None:
        if length > self.capacity:
            self.reserve(length)
        if binding is not self._binding:
            for slot, array in zip(self.slots, self._arrays, strict=True):
                value = ort.OrtValue.ortvalue_from_numpy(array)
                binding.bind_ortvalue_input(slot.past, value)
                binding.bind_ortvalue_output(slot.present, value)
            self._binding = binding

    def _reallocate(self, rows: Sequence[int], capacity: int) -> None:
        """One slot at a time, so that the cache never exists twice."""
        if self._binding is not None:
            self._binding.clear_binding_inputs()
            self._binding = None
        for index, slot in enumerate(self.slots):
            grown = _zeros(slot.shape(len(rows), capacity), slot.dtype)
            for new_row, old_row in enumerate(rows):
                grown[new_row, :, : self.length] = self._arrays[index][old_row, :, : self.length]
            self._arrays[index] = grown
        self.rows, self.capacity = len(rows), capacity


class GrowingCache(KVCache):
    """For graphs without GroupQueryAttention: each step returns a longer present, which is the next past."""

    def __init__(self, slots: Sequence[CacheSlot]) -> None:
        super().__init__(slots)
        self._values = [ort.OrtValue.ortvalue_from_numpy(np.zeros(slot.shape(1, 0), slot.dtype)) for slot in slots]

    def rewind(self, length: int) -> None:
        if length < self.length:
            self._keep(np.s_[:, :, :length])
        super().rewind(length)

    def reserve(self, length: int) -> None:
        """It is always exactly as long as its contents."""

    def select_rows(self, rows: Sequence[int]) -> None:
        if list(rows) != list(range(self.rows)):
            self._keep(list(rows))
            self.rows = len(rows)

    def bind(self, binding: Any, length: int) -> None:
        for slot, value in zip(self.slots, self._values, strict=True):
            binding.bind_ortvalue_input(slot.past, value)
            binding.bind_output(slot.present, "cpu")

    def commit(self, binding: Any, length: int) -> None:
        self._values = binding.get_outputs()[1:]
        super().commit(binding, length)

    def _keep(self, index: Any) -> None:
        self._values = [ort.OrtValue.ortvalue_from_numpy(value.numpy()[index].copy()) for value in self._values]


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Pages straight from the system cost nothing until written, and go back to it when freed."""
    pages = mmap.mmap(-1, int(np.prod(shape)) * dtype.itemsize, access=mmap.ACCESS_COPY)
    return np.frombuffer(pages, dtype).reshape(shape)
