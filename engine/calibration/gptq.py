"""Rounds a weight so that its outputs on sample inputs change as little as possible.

This is GPTQ (Frantar et al. 2022): input channels are rounded one after another, and the later ones make up for the
error so far. Each block's scale is fixed beforehand, so that the order is free and the graph needs no `g_idx`.
"""

from typing import Any, NamedTuple

import numpy as np

from engine.convert.layer import FloatArray
from engine.convert.quantize import PackedWeight, Rounding, pack

BLOCK_SIZE = 32
# Variance is added to each channel, so that chance correlations in the samples are not relied on. Those grow with the
# channels for each sample token, and so does the amount: it is that ratio times this, times the channel's own variance
# plus the median one. With too little, a wide MLP fits its samples and is worse on other text than plain rounding.
_DAMPING = 1.5
# A weight makes up for this share of the error that earlier layers left in its input. More would fit noise.
_CORRECTED_SHARE = 0.75
# A few tokens, such as a text's first, have huge activations. Each counts as at most this many times the median size.
_LARGEST_TOKEN = 2
# A 4-bit block's range is tried at these multiples of the range of its values.
_RANGES = (1.06, 1.03, 1.0, 0.97, 0.94, 0.91, 0.88, 0.84, 0.8, 0.75)
_CHANNELS_AT_ONCE = 64


class WeightFormat(NamedTuple):
    bits: int
    has_zero_points: bool = False


class FittedWeight(NamedTuple):
    """`values` is what the `packed` weight stands for, as [outputs, inputs]."""

    packed: PackedWeight
    values: FloatArray


class InputStatistics:
    """The second moments of a projection's sample inputs, which are [tokens, channels].

    `exact` are the same inputs in the model without rounding, if the weight is to make up for the difference.
    """

    def __init__(self, inputs: FloatArray, exact: FloatArray | None = None) -> None:
        sizes = np.linalg.norm(inputs, axis=1, keepdims=True) + np.finfo(np.float32).tiny
        shares = np.minimum(_LARGEST_TOKEN * np.median(sizes), sizes) / sizes
        self._inputs, self._drift = inputs * shares, None if exact is None else (exact - inputs) * shares
        self._hessian = hessian = self._inputs.T @ self._inputs
        variances = hessian.diagonal().copy()
        damping = _DAMPING * len(variances) / len(inputs) * (variances + np.median(variances))
        # The last term keeps the matrix invertible if most channels are always zero.
        np.fill_diagonal(hessian, variances + damping + (1e-4 * variances.mean() or 1))
        self.order = np.argsort(-variances)
        # With the Hessian as R times its transpose and R upper triangular, the loss is the squared size of error @ R.
        factor = np.linalg.cholesky(hessian[np.ix_(self.order[::-1], self.order[::-1])])[::-1, ::-1]
        # Row i says how much of each earlier channel's error the i-th channel to be rounded makes up for.
        self.feedback: FloatArray = np.ascontiguousarray((factor / factor.diagonal()).T)
        # What a squared error costs in each channel, once the later ones have made up for what they can.
        self.costs: FloatArray = np.square(factor.diagonal())[np.argsort(self.order)]

    def corrected(self, weight: FloatArray) -> FloatArray:
        """Moves `weight` towards the least-squares fit of the exact outputs, as GPTAQ does (Li et al. 2025)."""
        if self._drift is None:
            return weight
        missing = np.linalg.multi_dot([self._inputs.T, self._drift, weight.T])
        correction: FloatArray = np.linalg.solve(self._hessian, missing).T
        return weight + np.float32(_CORRECTED_SHARE) * correction


def fit_weight(weight: FloatArray, inputs: InputStatistics, form: WeightFormat, dtype: np.dtype[Any]) -> FittedWeight:
    """Quantises an [outputs, inputs] weight. `dtype` is the type in which its scales will be stored."""
    outputs, channels = weight.shape
    padding, top = -channels % BLOCK_SIZE, 2**form.bits - 1
    wanted = np.pad(inputs.corrected(weight).T, [(0, padding), (0, 0)])
    blocks = np.ascontiguousarray(wanted).reshape(-1, BLOCK_SIZE, outputs)
    costs = np.pad(inputs.costs, (0, padding)).reshape(-1, BLOCK_SIZE)
    grids = [_best_grid(block, cost, form, dtype) for block, cost in zip(blocks, costs, strict=True)]
    scales, zero_points = (np.array(part) for part in zip(*grids, strict=True))

    wanted = blocks.reshape(-1, outputs)[inputs.order]
    errors, codes = np.empty_like(wanted), np.repeat(zero_points, BLOCK_SIZE, axis=0)
    for start in range(0, channels, _CHANNELS_AT_ONCE):
        batch = slice(start, start + _CHANNELS_AT_ONCE)
        aims = wanted[batch] + inputs.feedback[batch, :start] @ errors[:start]
        for at, (channel, aim) in enumerate(zip(inputs.order[batch], aims, strict=True), start):
            scale, zero_point = scales[channel // BLOCK_SIZE], zero_points[channel // BLOCK_SIZE]
            aim += inputs.feedback[at, start:at] @ errors[start:at]
            codes[channel] = (np.rint(aim / scale) + zero_point).clip(0, top)
            errors[at] = wanted[at] - (codes[channel] - zero_point) * scale

    by_block = codes.reshape(blocks.shape)
    values = ((by_block - zero_points[:, None]) * scales[:, None]).reshape(-1, outputs)[:channels].T
    stored_zeros = pack(zero_points.T, form.bits) if form.has_zero_points else None
    stored_codes, rounding = pack(by_block.transpose(2, 0, 1), form.bits), Rounding(form.bits, BLOCK_SIZE)
    return FittedWeight(PackedWeight(stored_codes, scales.T, weight.shape, rounding, stored_zeros), values)


def _best_grid(
    block: FloatArray, costs: FloatArray, form: WeightFormat, dtype: np.dtype[Any]
) -> tuple[FloatArray, FloatArray]:
    """Returns each output's scale and zero point for a [channels, outputs] block, by the least cost of its errors."""
    top, middle = 2**form.bits - 1, 2 ** (form.bits - 1)
    low, high = block.min(axis=0, initial=0), block.max(axis=0, initial=0)
    # Without a zero point, the largest magnitude is mapped to the negative end, which has one more step.
    step = (high - low) / top if form.has_zero_points else np.where(high > -low, high, low) / -middle
    scales = np.outer(_RANGES if form.bits == 4 else [1], step).astype(dtype).astype(np.float32)
    scales[scales == 0] = np.finfo(dtype).tiny
    zero_points = np.full_like(scales, middle)
    if form.has_zero_points:
        zero_points = np.rint(top / 2 - (high + low) / 2 / scales).clip(0, top)
    losses = [
        costs @ np.square(block - np.rint(block / scale).clip(-zero_point, top - zero_point) * scale)
        for scale, zero_point in zip(scales, zero_points, strict=True)
    ]
    best = np.argmin(losses, axis=0), np.arange(block.shape[1])
    return scales[best], zero_points[best]
