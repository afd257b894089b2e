"""The key-value cache, on the provider's device. Which tokens it stands for is the Reader's business."""

import math
import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from engine.core.errors import CacheFullError
from engine.runtime.diagnosis import diagnosed
from engine.runtime.providers.base import Provider
from engine.runtime.signature import StateTensor

_ROW_STEP = 8


class KVCache(ABC):
    """`length` tokens in each of `rows` rows. The flags say what the loop may ask of it."""

    takes_chunks = True
    takes_batches = True
    takes_wide_mask = False
    reuses_binding = True
    least_mask_width = 0

    def __init__(self, slots: Sequence[StateTensor], provider: Provider) -> None:
        self.slots = slots
        self.rows = 1
        self.length = 0
        self._provider = provider
        self._values: list[Any] = []

    def rewind(self, length: int) -> None:
        self.length = length

    def capacity_for(self, length: int) -> int:
        return length

    @abstractmethod
    def reserve(self, length: int) -> None:
        """Says how long the cache is about to be, so that it can grow once, or give memory back."""

    @abstractmethod
    def select_rows(self, rows: Sequence[int], alike: Sequence[int] = ()) -> None:
        """The new rows, by old index: repeat one to fork it, leave one out to drop it.

        An old row that goes on must keep its index if that still exists. `alike` says how many tokens at each index
        are right already.
        """

    @abstractmethod
    def bind(self, binding: Any, logits_name: str, length: int) -> None:
        """Before a step that needs room for `length` tokens. The logits are the binding's first output."""

    def commit(self, binding: Any, length: int) -> None:
        """After that step."""
        self.length = length


class SharedCache(KVCache):
    """Past and present are one buffer, written in place. It grows with use."""

    takes_wide_mask = True

    def __init__(self, slots: Sequence[StateTensor], provider: Provider) -> None:
        super().__init__(slots, provider)
        self.capacity = 0
        self._values = [None] * len(slots)
        self._binding: Any = None
        # On the CPU the values are the first rows of these, so that rows can come and go in place.
        self._arrays: list[NDArray[Any]] = []

    def capacity_for(self, length: int) -> int:
        step = self._provider.growth_step
        return -(-length // step) * step

    def reserve(self, length: int) -> None:
        needed = self.capacity_for(length)
        if not needed <= self.capacity <= 2 * needed:
            self._reallocate(range(self.rows), needed)

    def select_rows(self, rows: Sequence[int], alike: Sequence[int] = ()) -> None:
        if list(rows) == list(range(self.rows)):
            return
        if not self._arrays or not 1 < len(rows) <= len(self._arrays[0]):
            self._reallocate(rows, self.capacity)
            return
        for row, source in enumerate(rows):
            differing = slice(alike[row] if row < len(alike) else 0, self.length)
            for array in self._arrays if row != source else ():
                array[row, :, differing] = array[source, :, differing]
        if len(rows) != self.rows:
            self._unbind()
            self._values = [self._provider.place(array[: len(rows)]) for array in self._arrays]
            self.rows = len(rows)

    def bind(self, binding: Any, logits_name: str, length: int) -> None:
        if length > self.capacity:
            self.reserve(length)
        # Bound anew each time, or a step of another length would fail on the last one's shape.
        binding.bind_output(logits_name, "cpu")
        if binding is not self._binding:
            for slot, value in zip(self.slots, self._values, strict=True):
                binding.bind_ortvalue_input(slot.past, value)
                binding.bind_ortvalue_output(slot.present, value)
            self._binding = binding

    def _reallocate(self, rows: Sequence[int], capacity: int) -> None:
        """One slot at a time, so that the cache never exists twice."""
        on_host = not self._provider.is_gpu
        room = -(-len(rows) // _ROW_STEP) * _ROW_STEP if on_host and len(rows) > 1 else len(rows)
        with diagnosed(self._provider.is_gpu, "making room for the cache"):
            self._unbind()
            for index, slot in enumerate(self.slots):
                grown = _zeros(slot.shape(room, capacity), slot.dtype)
                if self.length:
                    old = self._arrays[index] if on_host else self._values[index].numpy()
                    for row, source in enumerate(rows):
                        grown[row, :, : self.length] = old[source, :, : self.length]
                self._values[index] = self._provider.place(grown[: len(rows)])
                self._arrays[index : index + 1] = [grown] if on_host else []
        self.rows, self.capacity = len(rows), capacity

    def _unbind(self) -> None:
        if self._binding is not None:
            self._binding.clear_binding_inputs()
            self._binding.clear_binding_outputs()
            self._binding = None


class FixedCache(SharedCache):
    """DirectML's: one size for the life of the process, one row, and several tokens at once only while empty.

    The mask is always as wide as the buffer, since each new width would compile the graph again.
    """

    takes_chunks = False
    takes_batches = False

    def __init__(self, slots: Sequence[StateTensor], provider: Provider, capacity: int, context: int) -> None:
        super().__init__(slots, provider)
        self._context = context
        self._reallocate([0], capacity)
        self.least_mask_width = capacity

    def capacity_for(self, length: int) -> int:
        return max(self.capacity, fixed_capacity(self.slots, length, self._context))

    def reserve(self, length: int) -> None:
        if length > self.capacity:
            error = CacheFullError(f"The cache on the GPU holds {self.capacity:,} tokens, and {length:,} are needed.")
            error.needed_tokens = length
            raise error


def fixed_capacity(slots: Sequence[StateTensor], length: int, context: int) -> int:
    """DirectML rounds each buffer up to a power of two, so take all the tokens that such a buffer holds."""
    per_token = max(slot.bytes_per_token for slot in slots)
    return min(context, (1 << (length * per_token - 1).bit_length()) // per_token)


class GrowingCache(KVCache):
    """For graphs that cannot write in place: each step returns a longer present, which is the next past."""

    # The presents live inside their binding, and a step that is interrupted would take them with it.
    reuses_binding = False

    def __init__(self, slots: Sequence[StateTensor], provider: Provider) -> None:
        super().__init__(slots, provider)
        self._values = [ort.OrtValue.ortvalue_from_numpy(np.zeros(slot.shape(1, 0), slot.dtype)) for slot in slots]

    def rewind(self, length: int) -> None:
        if length < self.length:
            self._keep(np.s_[:, :, :length])
        super().rewind(length)

    def reserve(self, length: int) -> None:
        """It is always exactly as long as its contents."""

    def select_rows(self, rows: Sequence[int], alike: Sequence[int] = ()) -> None:
        if list(rows) != list(range(self.rows)):
            self._keep(list(rows))
            self.rows = len(rows)

    def bind(self, binding: Any, logits_name: str, length: int) -> None:
        binding.bind_output(logits_name, "cpu")
        for slot, value in zip(self.slots, self._values, strict=True):
            binding.bind_ortvalue_input(slot.past, value)
            binding.bind_output(slot.present, self._provider.name)

    def commit(self, binding: Any, length: int) -> None:
        self._values, self._owner = binding.get_outputs()[1:], binding
        super().commit(binding, length)

    def _keep(self, index: Any) -> None:
        """Through the host. The next bind copies it back to the device."""
        with diagnosed(self._provider.is_gpu, "cutting the cache"):
            self._values = [ort.OrtValue.ortvalue_from_numpy(value.numpy()[index].copy()) for value in self._values]


def _zeros(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Pages straight from the system cost nothing until written, and go back to it when freed."""
    # Private on Unix. On Windows the plain kind is, and a copy-on-write one would count twice against its limit.
    access = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY
    pages = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, access=access)
    return np.frombuffer(pages, dtype).reshape(shape)
