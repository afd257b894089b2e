"""What the rest of the runtime asks of an execution provider. The defaults are the CPU's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from engine.families.graph import GraphFacts
from engine.sources.description import SessionSettings


class Provider:
    """`name` is ours, and also onnxruntime's word for the device."""

    name = "cpu"
    runtime_name = "CPUExecutionProvider"
    how_to_install = ""
    fixed_cache = False
    # The session's entry that turns graph capture on, where we use that.
    capture_entry = ""
    # How much memory its allocator may take for each byte of the cache.
    cache_overhead = 1
    growth_step = 256

    @property
    def is_gpu(self) -> bool:
        return self.name != "cpu"

    def is_present(self) -> bool:
        return self.why_absent() is None

    def why_absent(self) -> str | None:
        """With the remedy. A package can have a provider for which the computer has no device."""
        return None if self.runtime_name in ort.get_available_providers() else self.how_to_install

    def obstacle(self, decoder: GraphFacts) -> str | None:
        """Why this provider would run the graph wrongly, or not at all."""
        return None

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        """Adjusts the session options, and returns the session's `providers` argument."""
        return [self.runtime_name]

    def place(self, array: NDArray[Any]) -> Any:
        """The array as an OrtValue on the device. On the CPU the two share their memory."""
        return ort.OrtValue.ortvalue_from_numpy(array, self.name, 0)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An OrtValue on the device, with whatever was there before in it."""
        return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype.type, self.name, 0)

    def own_memory(self) -> int | None:
        """The bytes that a model may use on the device, or None where it draws on the system's memory."""
        return None

    def adapters(self) -> list[str]:
        return []

    def facts(self) -> Mapping[str, str]:
        """What a user should know about the device, once a session exists."""
        return {}

    def warnings(self) -> list[str]:
        """What a user should be told of the device without asking."""
        return []
