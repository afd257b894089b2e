"""Samples a token by the Gumbel-max trick, with noise that is a hash of seed, position and token id.

No state is carried from one draw to the next, so with a fixed seed a changed setting alters a reply only where
it changes the winning token. Stored seeds depend on this hash: it must never change.
"""

import numpy as np
from numpy.typing import NDArray

from engine.core.tokens import Ids
from engine.sampling.distribution import Distribution

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_NO_TOKEN = 2**32


def draw(distribution: Distribution, seed: int, position: int) -> int:
    """Returns the token sampled from `distribution`. `position` counts from the start of the prompt."""
    if len(distribution.ids) == 1:
        return int(distribution.ids[0])
    noisy = distribution.scores + gumbel_noise(seed, position, distribution.ids)
    return int(distribution.ids[noisy.argmax()])


def gumbel_noise(seed: int, position: int, ids: Ids) -> NDArray[np.float64]:
    noise: NDArray[np.float64] = -np.log(-np.log(_uniform(seed, position, ids)))
    return noise


def coin(seed: int, position: int) -> float:
    """Returns a repeatable uniform number in (0, 1) for a seed and position, independent of the token sampling."""
    return float(_uniform(seed, position, np.array([_NO_TOKEN]))[0])


def _uniform(seed: int, position: int, ids: Ids) -> NDArray[np.float64]:
    stream = np.uint64(_mix_one(_mix_one(seed) + position))
    bits = _mix(stream + ids.astype(np.uint64) * _GOLDEN_RATIO)
    bits >>= np.uint64(12)
    return (bits.view(np.int64) + 0.5) / 2**52


def _mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Applies the SplitMix64 hash to `values` in place, and returns them."""
    values += _GOLDEN_RATIO
    for shift, factor in _ROUNDS:
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def _mix_one(value: int) -> int:
    """Returns the SplitMix64 hash of one integer. For one number, plain Python is many times faster than numpy."""
    value = (value + int(_GOLDEN_RATIO)) % 2**64
    for shift, factor in _ROUNDS:
        value = (value ^ value >> shift) * factor % 2**64
    return value ^ value >> 31
