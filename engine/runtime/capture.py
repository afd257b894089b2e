"""Graph capture: the device records one decode step, and then replays it without compiling or binding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from engine.runtime.cache import KVCache, SlotKey
from engine.runtime.providers.base import Provider
from engine.runtime.session import GraphSession


class CapturedStep:
    """A decode step that the GPU records once and then replays on the same buffers, so the KV cache must not move."""

    def __init__(self, decoder: GraphSession, provider: Provider, cache: KVCache, vocab_size: int) -> None:
        self._decoder, self._provider, self._cache = decoder, provider, cache
        self._binding, self._logits_name = decoder.new_binding(), decoder.file.name("logits")
        self._logits = provider.place(np.zeros((1, 1, vocab_size), decoder.facts.outputs[self._logits_name].dtype))
        self._binding.bind_ortvalue_output(self._logits_name, self._logits)
        self._inputs: dict[str, Any] = {}

    def run(self, slots: Sequence[SlotKey], by_role: Mapping[str, ArrayLike], **log_fields: int) -> NDArray[Any]:
        """Runs one decode step and returns its logits. The first call records the step, and later calls replay it."""
        inputs = self._decoder.inputs(by_role, **log_fields)
        if self._inputs:
            for name, array in inputs.items():
                self._inputs[name].update_inplace(array)
        else:
            self._inputs = {name: self._provider.place(array) for name, array in inputs.items()}
            for name, value in self._inputs.items():
                self._binding.bind_ortvalue_input(name, value)
            self._cache.bind(self._binding, slots)
        self._decoder.run_captured(self._binding)
        return self._decoder.first_output(self._binding, self._logits_name)
