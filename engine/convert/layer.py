"""One decoder layer's weights, and two transformations that keep its output but reduce quantisation error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.convert.checkpoint import Checkpoint

FloatArray = NDArray[np.float32]
_MAX_ROTATION_SIZE = 64


@dataclass
class Projection:
    weight: FloatArray  # Of shape [out, in], as in torch.
    bias: FloatArray | None

    def split(self, *starts: int) -> list["Projection"]:
        biases = [None] * (len(starts) + 1) if self.bias is None else np.split(self.bias, starts)
        return list(map(Projection, np.split(self.weight, starts), biases))

    def rotate_outputs(self, size: int) -> None:
        self.weight = (hadamard(size) @ self.weight.reshape(-1, size, self.weight.shape[1])).reshape(self.weight.shape)
        self.bias = None if self.bias is None else rotated(self.bias, size)


class Layer:
    """One decoder layer's projections and norm scales, in float32."""

    def __init__(self, weights: Checkpoint, name: str, query_width: int) -> None:
        def projection(part: str) -> Projection:
            bias = weights.get(f"{name}.{part}_proj.bias")
            weight = weights[f"{name}.{part}_proj.weight"].astype(np.float32)
            return Projection(weight, None if bias is None else bias.astype(np.float32))

        # Phi stores Q, K and V stacked in one matrix, and likewise gate and up.
        if f"{name}.self_attn.qkv_proj.weight" in weights:
            attention, mlp = projection("self_attn.qkv"), projection("mlp.gate_up")
            self.query, self.key, self.value = attention.split(query_width, (query_width + len(attention.weight)) // 2)
            self.gate, self.up = mlp.split(len(mlp.weight) // 2)
        else:
            self.query, self.key, self.value = (projection(f"self_attn.{part}") for part in "qkv")
            self.gate, self.up = projection("mlp.gate"), projection("mlp.up")
        self.output, self.down = projection("self_attn.o"), projection("mlp.down")
        self.attention_norm = weights[f"{name}.input_layernorm.weight"].astype(np.float32)
        self.mlp_norm = weights[f"{name}.post_attention_layernorm.weight"].astype(np.float32)

    def balance(self) -> None:
        """Evens out the feed-forward channels by multiplying `up` and dividing `down` by the same factors."""
        gate, up = (np.linalg.norm(part.weight * self.mlp_norm, axis=1) for part in (self.gate, self.up))
        tiny = np.float32(1e-12)
        scales = np.sqrt((np.linalg.norm(self.down.weight, axis=0) + tiny) / (gate * up + tiny))
        scales = np.clip(scales / np.median(scales), 1 / 16, 16)
        self.up.weight *= scales[:, None]
        self.up.bias = None if self.up.bias is None else self.up.bias * scales
        self.down.weight /= scales

    def rotate(self, head_size: int) -> None:
        """Adapts the weights to a Hadamard-rotated residual stream, which spreads outlier channels over the others.

        The CPU quantises activations to 8 bits per block, where one outlier would drown the rest. A norm without its
        scale commutes with a rotation, so each norm's scale is folded into the projections that follow it.
        """
        size = rotation_size(len(self.mlp_norm))
        for projection in (self.query, self.key, self.value):
            projection.weight = rotated(projection.weight * self.attention_norm, size)
        for projection in (self.gate, self.up):
            projection.weight = rotated(projection.weight * self.mlp_norm, size)
        self.attention_norm = self.mlp_norm = np.ones_like(self.mlp_norm)
        self.value.rotate_outputs(rotation_size(head_size))
        self.output.weight = rotated(self.output.weight, rotation_size(head_size))
        self.output.rotate_outputs(size)
        self.down.rotate_outputs(size)


def rotation_size(width: int) -> int:
    return math.gcd(width, _MAX_ROTATION_SIZE)


def rotated(values: NDArray[Any], size: int) -> FloatArray:
    """Applies a Hadamard rotation to each block of `size` values on the last axis. A second call undoes the first."""
    result: FloatArray = values.astype(np.float32, copy=False).reshape(-1, size) @ hadamard(size)
    return result.reshape(values.shape)


def hadamard(size: int) -> FloatArray:
    signs = np.ones((1, 1), np.float32)
    while len(signs) < size:
        signs = np.block([[signs, signs], [signs, -signs]])
    return signs / np.float32(math.sqrt(size))
