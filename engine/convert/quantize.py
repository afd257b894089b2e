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


class PackedWeight(NamedTuple):
    """A quantised weight of the `shape` [outputs, inputs]. Each value is (code - zero point) * scale."""

    codes: NDArray[np.uint8]  # [outputs, blocks, bytes per block]
    scales: NDArray[np.float32]  # [outputs, blocks]
    shape: tuple[int, ...]
    rounding: Rounding
    zero_points: NDArray[np.uint8] | None = None  # Packed like codes. None means the middle of the integer range.


def pack(codes: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    """Packs whole numbers along the last axis. With 4 bits, the first of each pair takes a byte's low half."""
    whole = codes.astype(np.uint8)
    if bits == 8:
        return whole
    packed = whole[..., 0::2].copy()
    packed[..., : whole.shape[-1] // 2] |= whole[..., 1::2] << 4
    return packed


def quantize(weight: NDArray[Any], rounding: Rounding) -> PackedWeight:
    """Rounds each value of an [outputs, inputs] weight to the nearest code of its block."""
    blocks = -(-weight.shape[1] // rounding.block_size)
    codes = np.empty((len(weight), blocks, rounding.block_size * rounding.bits // 8), np.uint8)
    scales, step = np.empty((len(weight), blocks), np.float32), max(1, _VALUES_AT_ONCE // weight.shape[1])

    def fill(start: int) -> None:
        rows = slice(start, start + step)
        codes[rows], scales[rows] = _quantize_rows(weight[rows], *rounding)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(fill, range(0, len(weight), step)))
    return PackedWeight(codes, scales, weight.shape, rounding)


def _quantize_rows(rows: NDArray[Any], bits: int, block_size: int) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    padded = np.zeros((len(rows), rows.shape[1] + -rows.shape[1] % block_size), np.float32)
    padded[:, : rows.shape[1]] = rows
    blocks, middle = padded.reshape(len(rows), -1, block_size), 2 ** (bits - 1)
    # The range has one more step below zero than above, so the largest magnitude is mapped to the negative end.
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=-1, keepdims=True), axis=-1) / -middle
    blocks /= np.where(scales == 0, 1, scales)
    np.rint(blocks, out=blocks)
    blocks += middle
    return pack(np.minimum(blocks, 2 * middle - 1, out=blocks), bits), scales[..., 0]
