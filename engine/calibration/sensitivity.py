"""Measures what rounding each matrix costs in KL divergence, and spends the spare bytes where they gain the most."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engine.calibration.builder import EIGHT_BITS, FOUR_BITS, WITH_ZERO_POINTS, FittingBuilder, MatrixName
from engine.calibration.gptq import BLOCK_SIZE, FittedWeight, WeightFormat
from engine.calibration.trace import SampleTokens, Trace
from engine.convert.checkpoint import Checkpoint
from engine.convert.config import CheckpointConfig
from engine.convert.decoder import is_sensitive_layer
from engine.convert.layer import FloatArray
from engine.convert.writer import ALIGNMENT, GraphWriter
from engine.core.requests.events import Report
from engine.sampling.divergence import mean_kl

# The matrices of one role in one stretch of layers are measured together. The last layer is often far more sensitive
# than those before it, so it is a stretch by itself.
_STRETCHES = 4
_PROJECTIONS_IN_A_LAYER = 7
# The KL divergence is taken over this many of each position's likeliest tokens.
_TOP_TOKENS = 64
# The share of a matrix's cost that remains in each format. Eight bits leave a 256th of the squared error.
_REMAINING_COST = {FOUR_BITS: 1.0, WITH_ZERO_POINTS: 0.87, EIGHT_BITS: 0.004}


class Sensitivity(NamedTuple):
    """The KL divergence that four bits cause in a matrix of the `shape` [outputs, inputs]."""

    kl: float
    shape: tuple[int, ...]


class SensitivityProbe(FittingBuilder):
    """Fits every matrix to `samples` in four bits, and tries the results on `probes`.

    The probes have a stream with exact weights, and one for each group of matrices, in which only those are rounded.
    """

    def __init__(
        self,
        graph: GraphWriter,
        weights: Checkpoint,
        config: CheckpointConfig,
        samples: SampleTokens,
        probes: SampleTokens,
        report: Report,
    ) -> None:
        super().__init__(graph, weights, config, Trace(graph, samples, 1), {}, report)
        self._stretches = min(_STRETCHES, self._model.num_hidden_layers)
        self._probes = Trace(graph, probes, 1 + self._stretches * _PROJECTIONS_IN_A_LAYER)
        self._traces.append(self._probes)
        # For each stream, the shape of each matrix that it rounds, and the relative squared error of that one's output.
        self._groups: dict[int, dict[MatrixName, tuple[tuple[int, ...], float]]] = {}
        self.sensitivities: dict[MatrixName, Sensitivity] = {}

    def _multiply(self, name: MatrixName, weight: FloatArray, fitted: FittedWeight, value: str, product: str) -> None:
        self._samples.values[product] = self._samples.values[value] @ weight.T
        stretch = name.layer * (self._stretches - 1) // max(1, self._model.num_hidden_layers - 1)
        stream = 1 + stretch * _PROJECTIONS_IN_A_LAYER + list(self._names.values()).index(name)
        inputs = self._probes.values[value]
        outputs = self._probes.values[product] = inputs @ weight.T
        rounded = inputs[stream] @ fitted.values.T
        error, size = (np.square(one).sum(axis=1) + 1e-30 for one in (rounded - outputs[stream], outputs[stream]))
        outputs[stream] = rounded
        self._groups.setdefault(stream, {})[name] = weight.shape, float(np.mean(error / size))

    def _head(self, residual: str, update: str) -> str:
        """Measures each group's KL divergence, and shares it among the group's matrices by their own errors."""
        normed, _ = self._add_and_norm(self._final_scale(), residual, update)
        # A text's first token is left out. Rounding upsets it far more than any other, and no reply begins there.
        later = sorted({place for text in self._probes.tokens.texts for place in text[1:]})
        hidden, head = self._probes.values[normed][:, later], self._head_weight(rotate=False)
        rows = np.array_split(head, -(-len(head) // 4096))
        exact = np.concatenate([hidden[0] @ part.astype(np.float32).T for part in rows], axis=1)
        likeliest = np.argsort(exact, axis=1)[:, -_TOP_TOKENS:]
        logits = np.einsum("stc,tkc->stk", hidden, head[likeliest].astype(np.float32), optimize=True)
        for stream, group in self._groups.items():
            kl_for_error = mean_kl(logits[0], logits[stream]) / sum(error for _, error in group.values())
            self.sensitivities |= {
                name: Sensitivity(kl_for_error * error, shape) for name, (shape, error) in group.items()
            }
        return self._graph.op("Identity", normed)


def choose_formats(matrices: Mapping[MatrixName, Sensitivity]) -> dict[MatrixName, WeightFormat]:
    """Gives matrices zero points or 8 bits, by the gain for each byte, within the size of a plain int4 build."""

    def size(name: MatrixName, form: WeightFormat) -> int:
        outputs, inputs = matrices[name].shape
        blocks = -(-inputs // BLOCK_SIZE)
        zero_points = outputs * -(-blocks // 2) if form.has_zero_points else 0
        return outputs * blocks * BLOCK_SIZE * form.bits // 8 + zero_points + -zero_points % ALIGNMENT

    layers = 1 + max(name.layer for name in matrices)
    eight_bit = (name for name in matrices if is_sensitive_layer(name.layer, layers))
    # Separate query, key and value need more nodes, and more padding between tensors.
    spare = sum(size(name, EIGHT_BITS) - size(name, FOUR_BITS) for name in eight_bit) - 5 * ALIGNMENT * layers
    formats = dict.fromkeys(matrices, FOUR_BITS)
    while True:
        upgrades = [
            (matrices[name].kl * (_REMAINING_COST[now] - remaining) / extra, extra, name, form)
            for name, now in formats.items()
            for form, remaining in _REMAINING_COST.items()
            if remaining < _REMAINING_COST[now] and 0 < (extra := size(name, form) - size(name, now)) <= spare
        ]
        if not upgrades:
            return formats
        _, extra, name, form = max(upgrades)
        formats[name], spare = form, spare - extra
