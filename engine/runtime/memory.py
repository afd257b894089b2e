"""Estimates the memory that a model and a request need, from the graphs alone, before anything is allocated."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from engine.core.errors import NotEnoughMemoryError
from engine.core.parsing.typed_values import byte_size
from engine.families.graph import GraphFacts
from engine.families.state import DecoderState
from engine.runtime.machine import free_memory, resident_memory
from engine.runtime.plan import MAX_SNAPSHOTS, Plan

if TYPE_CHECKING:
    from engine.runtime.providers.base import Provider

# The factors are fitted to `python run.py bench memory`, on the CPU.
# onnxruntime repacks quantised weights, with sums and scales for each block beside them.
_REPACKING_FACTOR = 1.15
_SESSION_BYTES = 40_000_000
# How many tensors as large as the widest layer exist at once, counting the arena's unused space.
_LIVE_ACTIVATIONS = 6
_LIVE_VISION_ACTIVATIONS = 3
_FLOAT32_BYTES = 4


@dataclass(frozen=True)
class MemoryEstimate:
    """The bytes that a model needs for a request: for weights, KV cache, temporary tensors and encoding pictures."""

    weights: int
    cache: int
    scratch: int
    pictures: int = 0

    @property
    def total(self) -> int:
        return self.weights + self.cache + self.scratch + self.pictures

    def __str__(self) -> str:
        parts = [f"{name} {byte_size(size)}" for name, size in vars(self).items() if size]
        return f"{byte_size(self.total)} ({', '.join(parts)})"


class MemoryModel:
    """Estimates one model's memory use and compares it with the memory available.

    Create it before any of the model is loaded. The model's worker process sends a copy to the parent process, which
    uses the copy to check that each request fits.
    """

    def __init__(self, plan: Plan, state: DecoderState, provider: "Provider") -> None:
        # The provider itself is not kept, because the parent must not import onnxruntime.
        self._on_gpu, self._own_memory = provider.is_gpu, provider.own_memory()
        self._has_fixed_cache, self._cache_overhead = provider.fixed_cache, provider.cache_overhead
        folder = plan.folder
        self._decoder = plan.decoder.graph
        on_cpu = [folder.embedding, folder.vision if plan.vision_on_cpu else None] if self._own_memory else []
        graphs = {file.path: plan.graphs[file.path] for file in folder.graphs if file not in on_cpu}
        self._vision = graphs.get(folder.vision.path) if folder.vision else None
        self._state, self._limit, self._pid = state, plan.options.memory_limit, os.getpid()
        logits = self._decoder.outputs[folder.decoder.name("logits")]
        self._vocab_size, self._gives_all_logits = logits.shape[-1] or folder.vocab_size, logits.shape[1] != 1
        self._heads = max([node.attributes["num_heads"] for node in self._decoder.attention] or [state.kv[0].heads])
        process_bytes = provider.context_bytes if self._own_memory else resident_memory() + _SESSION_BYTES
        self._weights = process_bytes + sum(map(self._resident_weights, graphs.values()))
        self.bytes_per_token = state.bytes_per_token

    def available_bytes(self) -> int:
        """Returns how many bytes the model's process may use in total, including those that it already uses."""
        room = self._own_memory or free_memory() + resident_memory(self._pid)
        return min(room, self._limit or room)

    def estimate(self, capacity: int, step: int, rows: int = 1, patches: int = 0, crops: int = 0) -> MemoryEstimate:
        """Returns the memory needed for `rows` sequences of up to `capacity` tokens, prefilled `step` tokens at a time.

        For pictures, the vision encoder takes `crops` tiles at once, each of `patches` patches.
        """
        cache = rows * capacity * self.bytes_per_token
        if self._has_fixed_cache:  # DirectML rounds each buffer up to a power of two.
            cache = sum(1 << (rows * capacity * tensor.bytes_per_token - 1).bit_length() for tensor in self._state.kv)
        # Without fused attention, past and present both exist during a step.
        cache *= self._cache_overhead * (1 if self._decoder.attention else 2)
        cache += rows * (MAX_SNAPSHOTS + 2) * self._state.snapshot_bytes
        per_token = self._heads * capacity + _LIVE_ACTIVATIONS * self._decoder.widest_layer
        logits = self._vocab_size * (step if self._gives_all_logits else rows)
        scratch = (step * per_token + logits) * (2 if self._on_gpu and self._decoder.is_half else _FLOAT32_BYTES)
        return MemoryEstimate(self._weights, cache, scratch, self._vision_bytes(patches, crops))

    def fits(self, estimate: MemoryEstimate) -> bool:
        return estimate.total <= self.available_bytes()

    def refusal(self, subject: str, estimate: MemoryEstimate, remedy: str = "") -> NotEnoughMemoryError:
        """Returns the error that says that `subject`, such as "This request", does not fit in memory."""
        room, where, other = self.available_bytes(), "free", "close other programs"
        if room == self._limit:
            where, other = "allowed by the memory limit", "raise the limit"
        elif self._on_gpu:
            where, other = "available on the GPU" if self._own_memory else where, "use the CPU (provider cpu)"
        remedy = remedy or f"Choose a smaller model or an int4 build, or {other}."
        error = NotEnoughMemoryError(f"{subject} needs about {estimate}, but {byte_size(room)} is {where}. {remedy}")
        error.on_gpu = self._on_gpu
        return error

    def _resident_weights(self, graph: GraphFacts) -> int:
        if self._on_gpu:
            return graph.weight_bytes
        # Lookup tables stay mapped from their file, and few rows are ever read. The CPU widens float16 to float32.
        unquantised = graph.weight_bytes - graph.quantised_bytes - graph.table_bytes
        return int(graph.quantised_bytes * _REPACKING_FACTOR + unquantised * (2 if graph.is_half else 1))

    def _vision_bytes(self, patches: int, crops: int) -> int:
        if self._vision is None:
            return 0
        # A vision tower has one head per 256 channels of its widest layer, and each head has patches squared scores.
        width = self._vision.widest_layer
        return crops * patches * (_LIVE_VISION_ACTIVATIONS * width + max(1, width // 256) * patches) * _FLOAT32_BYTES
