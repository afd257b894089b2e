"""Block quantisation in the layout of onnxruntime's MatMulNBits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCK_SIZE = 32
_ROWS_AT_ONCE = 1024


def quantize(weight: NDArray[Any], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """[out, in] to codes [out, blocks, bytes] and scales [out * blocks]. The zero point is the default, mid-range."""
    parts = [_quantize_rows(weight[at : at + _ROWS_AT_ONCE], bits) for at in range(0, len(weight), _ROWS_AT_ONCE)]
    return np.concatenate([codes for codes, _ in parts]), np.concatenate([scales for _, scales in parts])


def _quantize_rows(rows: NDArray[Any], bits: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    padded = np.pad(rows.astype(np.float32), ((0, 0), (0, -rows.shape[1] % BLOCK_SIZE)))
    blocks = padded.reshape(len(rows), -1, BLOCK_SIZE)
    middle = 2 ** (bits - 1)
    # The range has one more step below zero than above, so the largest weight is put there, whatever its sign.
    largest = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1, keepdims=True), axis=-1)
    scales = largest / -middle
    steps = np.rint(blocks / np.where(scales == 0, 1, scales))
    codes = (np.clip(steps, -middle, middle - 1) + middle).astype(np.uint8)
    if bits == 4:
        codes = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return codes, scales.ravel()
