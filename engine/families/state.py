"""Finds the state that a decoder carries between steps (KV cache and recurrent state) by its tensors' names."""

import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.families.graph import GraphFacts


@dataclass(frozen=True)
class DecoderGraph:
    """A decoder's ONNX graph, plus the tensor names and KV cache dimensions that the model's config file gives."""

    graph: GraphFacts
    names: Mapping[str, str]
    kv_heads: int
    head_size: int

    def name(self, role: str) -> str:
        return self.names.get(role, role)


@dataclass(frozen=True)
class KVTensor:
    """One layer's cached keys or cached values, which can be truncated to any shorter prefix of the text."""

    past: str
    present: str
    heads: int
    head_size: int
    dtype: np.dtype[Any]

    @property
    def bytes_per_token(self) -> int:
        return self.heads * self.head_size * self.dtype.itemsize


@dataclass(frozen=True)
class RecurrentTensor:
    """A convolution or recurrent layer's state, which has a fixed size and cannot be truncated to a prefix."""

    past: str
    present: str
    row_shape: tuple[int, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True)
class DecoderState:
    """All the tensors that a decoder carries from one step to the next."""

    kv: tuple[KVTensor, ...]
    recurrent: tuple[RecurrentTensor, ...]

    @property
    def bytes_per_token(self) -> int:
        return sum(tensor.bytes_per_token for tensor in self.kv)

    @property
    def snapshot_bytes(self) -> int:
        return sum(math.prod(tensor.row_shape) * tensor.dtype.itemsize for tensor in self.recurrent)


def find_state(decoder: DecoderGraph) -> DecoderState:
    graph, kv, recurrent = decoder.graph, [], []
    for past, present in _named_pairs(decoder, "key", "value").items():
        if len((spec := graph.inputs[past]).shape) == 4:
            heads, head_size = spec.shape[1] or decoder.kv_heads, spec.shape[3] or decoder.head_size
            kv.append(KVTensor(past, present, heads, head_size, spec.dtype))
    # Exporters name recurrent state in several ways: past.0.conv, past_conv.0, past_key_values.0.ssm_state.
    others = {name: re.sub(r"^past(_key_values)?", "present", name) for name in graph.inputs if name.startswith("past")}
    for past, present in (others | _named_pairs(decoder, "conv", "recurrent")).items():
        spec = graph.inputs[past]
        row_shape = tuple(filter(None, spec.shape[1:]))
        is_fixed = row_shape and spec.shape == (None, *row_shape)
        if present in graph.outputs and is_fixed and all(past != tensor.past for tensor in kv):
            recurrent.append(RecurrentTensor(past, present, row_shape, spec.dtype))
    return DecoderState(tuple(kv), tuple(recurrent))


def _named_pairs(decoder: DecoderGraph, *parts: str) -> dict[str, str]:
    """Maps each cache input's name to its output's name, such as "past_key_values.0.key" to "present.0.key"."""
    graph, pairs = decoder.graph, {}
    for layer, part in itertools.product(range(len(graph.inputs)), parts):
        past = decoder.names.get(f"past_{part}_names", f"past_key_values.%d.{part}").replace("%d", str(layer))
        present = decoder.names.get(f"present_{part}_names", f"present.%d.{part}").replace("%d", str(layer))
        if past in graph.inputs and present in graph.outputs:
            pairs[past] = present
    return pairs
