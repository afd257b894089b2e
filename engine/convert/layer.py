"""One decoder layer's weights, and two transformations that keep its output but reduce quantisation error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.convert.architectures.base import Architecture, AttentionLayer, ConvolutionLayer
from engine.convert.checkpoint import Checkpoint

FloatArray = NDArray[np.float32]
_MAX_ROTATION_SIZE = 64


@dataclass(eq=False)
class Projection:
    weight: FloatArray  # Of shape [out, in], as in torch.
    bias: FloatArray | None

    def split(self, *starts: int) -> list["Projection"]:
        biases = [None] * (len(starts) + 1) if self.bias is None else np.split(self.bias, starts)
        return list(map(Projection, np.split(self.weight, starts), biases))

    def scale_outputs(self, factor: float) -> None:
        self.weight *= np.float32(factor)
        self.bias = None if self.bias is None else self.bias * np.float32(factor)

    def rotate_outputs(self, size: int) -> None:
        self.weight = (hadamard(size) @ self.weight.reshape(-1, size, self.weight.shape[1])).reshape(self.weight.shape)
        self.bias = None if self.bias is None else rotated(self.bias, size)


class Layer:
    """One decoder layer's projections and norm scales, in float32. A norm that the layer lacks is None."""

    def __init__(
        self,
        weights: Checkpoint,
        name: str,
        model: Architecture,
        kind: AttentionLayer | ConvolutionLayer,
        headroom: int,
    ) -> None:
        def projection(module: str) -> Projection:
            bias = weights.get(f"{name}.{module}.bias")
            weight = weights[f"{name}.{module}.weight"].astype(np.float32)
            return Projection(weight, None if bias is None else bias.astype(np.float32))

        def norm(module: str) -> FloatArray | None:
            return norm_scale(weights, f"{name}.{module}", model) if module else None

        names, self.kind, self._head_size = model.tensors, kind, model.head_size
        # The mixer's `inputs` are query, key and value, or a convolution's input gate, output gate and signal.
        if isinstance(kind, ConvolutionLayer):
            self.inputs = projection(names.convolution_input).split(model.hidden_size, 2 * model.hidden_size)
            self.kernel, self.output = projection(names.convolution), projection(names.convolution_output)
        else:
            self.inputs, self.output = list(map(projection, names.query_key_value)), projection(names.attention_output)
            if len(self.inputs) == 1:
                query, key = model.num_attention_heads * model.head_size, model.kv_heads * model.head_size
                self.inputs = self.inputs[0].split(query, query + key)
            self.query_key_norms = [norm_scale(weights, f"{name}.{part}", model) for part in names.query_key_norms]
        gate_up, self.down = list(map(projection, names.gate_up)), projection(names.down)
        self.gate, self.up = gate_up if len(gate_up) > 1 else gate_up[0].split(self.down.weight.shape[1])
        self.norm_before_mixer, self.norm_after_mixer = norm(names.norm_before_mixer), norm(names.norm_after_mixer)
        self.norm_before_mlp, self.norm_after_mlp = norm(names.norm_before_mlp), norm(names.norm_after_mlp)
        self._scale_block_outputs(model.scales.block_output, headroom)

    @property
    def projections(self) -> dict[str, Projection]:
        """The matrices that are quantised, by their role."""
        is_attention = isinstance(self.kind, AttentionLayer)
        roles = ("query", "key", "value") if is_attention else ("input gate", "output gate", "signal")
        others = {"output": self.output, "gate": self.gate, "up": self.up, "down": self.down}
        return dict(zip(roles, self.inputs, strict=True)) | others

    def _scale_block_outputs(self, factor: float, headroom: int) -> None:
        """Folds in the model's `factor` on each block's output, and divides that output by `headroom`.

        The division goes into projections that the output is linear in, so that values inside the blocks shrink too.
        It is not a node of its own, which DirectML fails to compile beside quantised weights.
        """
        if headroom != 1:
            _, output_gate, value = self.inputs
            for projection in (value if isinstance(self.kind, AttentionLayer) else output_gate, self.up):
                projection.scale_outputs(1 / headroom)
        for last, norm in ((self.output, self.norm_after_mixer), (self.down, self.norm_after_mlp)):
            last.bias = None if last.bias is None else last.bias / np.float32(headroom)
            if norm is not None:
                norm *= np.float32(factor / headroom)
            elif factor != 1:
                last.scale_outputs(factor)

    def balance(self) -> None:
        """Evens out the feed-forward channels by multiplying `up` and dividing `down` by the same factors."""
        norm = np.float32(1) if self.norm_before_mlp is None else self.norm_before_mlp
        gate, up = (np.linalg.norm(part.weight * norm, axis=1) for part in (self.gate, self.up))
        tiny = np.float32(1e-12)
        scales = np.sqrt((np.linalg.norm(self.down.weight, axis=0) + tiny) / (gate * up + tiny))
        scales = np.clip(scales / np.median(scales), 1 / 16, 16)
        self.up.weight *= scales[:, None]
        self.up.bias = None if self.up.bias is None else self.up.bias * scales
        self.down.weight /= scales

    def rotate(self) -> None:
        """Adapts the weights to a Hadamard-rotated residual stream, which spreads outlier channels over the others.

        The CPU quantises activations to 8 bits per block, where one outlier would drown the rest. A norm without its
        scale commutes with a rotation, so each norm's scale is folded into the projections that follow it.
        """
        assert self.norm_before_mixer is not None
        assert self.norm_before_mlp is not None
        size = rotation_size(len(self.norm_before_mlp))
        for projection in self.inputs:
            projection.weight = rotated(projection.weight * self.norm_before_mixer, size)
        for projection in (self.gate, self.up):
            projection.weight = rotated(projection.weight * self.norm_before_mlp, size)
        self.norm_before_mixer = self.norm_before_mlp = np.ones_like(self.norm_before_mlp)
        if isinstance(self.kind, AttentionLayer):
            *_, value = self.inputs
            value.rotate_outputs(rotation_size(self._head_size))
            self.output.weight = rotated(self.output.weight, rotation_size(self._head_size))
        self.output.rotate_outputs(size)
        self.down.rotate_outputs(size)


def norm_scale(weights: Checkpoint, module: str, model: Architecture) -> FloatArray:
    scale = weights[f"{module}.weight"].astype(np.float32)
    return scale + np.float32(model.norm_offset) if model.norm_offset else scale


def can_rotate(model: Architecture) -> bool:
    """Returns whether `Layer.rotate` applies. The scale of a norm after a block cannot be folded into a projection."""
    names = model.tensors
    return bool(names.norm_before_mixer and names.norm_before_mlp) and not (
        names.norm_after_mixer or names.norm_after_mlp
    )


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
