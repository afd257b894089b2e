"""Facts read from an ONNX graph. The engine trusts these over a model's config, which is often incomplete."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

WINDOWED_CACHE = "sliding_window_cache"
# Stands among the attributes of GroupQueryAttention if a layer uses another's keys and values, as in Gemma 4.
SHARED_KEYS = "keys that layers share"
# Maps each operator's (domain, name) to the names of the attributes that the graph sets on it.
Operators = Mapping[tuple[str, str], frozenset[str]]


@dataclass(frozen=True)
class TensorSpec:
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]  # A dynamic dimension is None.


@dataclass(frozen=True)
class AttentionNode:
    """A GroupQueryAttention node, the only operator that can update its KV cache in place."""

    attributes: Mapping[str, Any]
    packed: bool  # Q, K and V arrive as one tensor.
    has_extras: bool  # The node takes an attention bias, sinks or a later input.
    pasts: tuple[str, ...]


@dataclass(frozen=True)
class RopeSwitch:
    """The context `length` past which a LongRoPE model switches to its long-context rotary position embeddings."""

    length: int
    by_mask: bool  # The graph measures the length by the attention mask's width, not by position ids.


@dataclass(frozen=True)
class GraphFacts:
    inputs: Mapping[str, TensorSpec]
    optional_inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec]
    attention: tuple[AttentionNode, ...]
    rope_switch: RopeSwitch | None
    has_quantised_extras: bool  # A MatMulNBits node has a bias or g_idx.
    rounds_activations: bool  # A MatMulNBits node computes in less than float32.
    weight_bytes: int
    quantised_bytes: int  # The part of weight_bytes that MatMulNBits nodes use.
    table_bytes: int  # The part of weight_bytes in lookup tables, such as embeddings, in external files.
    widest_layer: int  # The most output channels of any linear layer except the LM head.
    operators: Operators
    weight_files: tuple[Path, ...]
    max_parameters: int  # An upper bound, which also counts scales and rotary tables.
    quantised_bits: int  # The fewest bits that a MatMulNBits node has for a weight, or 0 if there is no such node.

    @property
    def precision(self) -> str:
        return f"int{self.quantised_bits}" if self.quantised_bits else "fp16" if self.is_half else "fp32"

    @property
    def is_half(self) -> bool:
        return any(spec.dtype == np.float16 for spec in self.inputs.values())

    @property
    def drops_old_tokens(self) -> bool:
        return any(node.attributes.get(WINDOWED_CACHE) for node in self.attention)

    @property
    def sliding_window(self) -> int | None:
        windows = [node.attributes.get("local_window_size", -1) for node in self.attention]
        return min((window for window in windows if window > 0), default=None)
