"""Quantises weights block by block, in the layout of onnxruntime's MatMulNBits."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Weights are quantised in chunks that fit in the processor's cache.
_VALUES_AT_ONCE = 1 << 17
_THREADS = 4


class Rounding(NamedTuple):
    """A quantisation format: the bits per weight, and how many weights share one scale."""

    bits: int
    block_size: int


def quantize(weight: NDArray[Any], rounding: Rounding) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """Quantises an [outputs, inputs] weight in blocks, with the zero point in the middle of the integer range.

    Returns the packed integers as [outputs, blocks, bytes per block], and the scales as [outputs, blocks].
    """
    blocks = -(-weight.shape[1] // rounding.block_size)
    codes = np.empty((len(weight), blocks, rounding.block_size * rounding.bits // 8), np.uint8)
    scales, step = np.empty((len(weight), blocks), np.float32), max(1, _VALUES_AT_ONCE // weight.shape[1])

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        codes[rows], scales[rows] = _quantize_rows(weight[rows], *rounding)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fill, range(0, len(weight), step)))
    return codes, scales


def _quantize_rows(rows: NDArray[Any], bits: int, block_size: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    padded = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % block_size), np.float32)
    padded[:, : rows.shape[1]] = rows
    blocks, middle = padded.reshape(len(rows), -1, block_size), 2 ** (bits - 1)
    # The range has one more step below zero than above, so the largest magnitude is mapped to the negative end.
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1, keepdims=True), axis=-1) / -middle
    blocks /= np.where(scales == 0, 1, scales)
    np.rint(blocks, out=blocks)
    blocks += middle
    codes = np.minimum(blocks, 2 * middle - 1, out=blocks).astype(np.uint8)
    if bits == 4:
        codes = codes[..., 0::2] | (codes[..., 1::2] << 4)
    return codes, scales[..., 0]
