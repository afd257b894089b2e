"""The precision and provider that a conversion is made for, and the choices about its graph that follow from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from engine.convert.quantize import Rounding
from engine.core.errors import InputError


@dataclass(frozen=True)
class Target:
    precision: str = "int8"
    provider: str = "cpu"

    def __post_init__(self) -> None:
        if self.precision == "fp32" and self.provider == "cuda":
            raise InputError("CUDA has no float32 attention kernel. For CUDA, convert to fp16, int8 or int4.")

    @property
    def bits(self) -> int | None:
        """The bits per quantised weight, or None if the weights stay in floating point."""
        return {"int8": 8, "int4": 4}.get(self.precision)

    @property
    def rotates(self) -> bool:
        """Whether to Hadamard-rotate the residual stream, which helps only in int8 builds for the CPU.

        The rotation harms 4-bit weights, and GPUs do not quantise activations.
        """
        return self.bits == 8 and self.provider == "cpu"

    def rounding(self, *, sensitive: bool, rotated: bool = False) -> Rounding | None:
        """Returns how to quantise a weight, or None. A `sensitive` weight keeps 8 bits even in an int4 build."""
        # Rotated weights can take longer, faster blocks. Not 128: that kernel's results differ for an odd row count.
        return Rounding(8 if sensitive else self.bits, 64 if rotated else 32) if self.bits else None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of activations and KV cache. WebGPU gets float32, since not every GPU has float16 shaders."""
        half = self.precision == "fp16" or (self.bits and self.provider in ("dml", "cuda"))
        return np.dtype(np.float16 if half else np.float32)

    @property
    def fuses_rotary(self) -> bool:
        """Whether the attention node applies RoPE itself. DirectML takes only separate, already rotated Q, K and V."""
        return self.provider != "dml"
