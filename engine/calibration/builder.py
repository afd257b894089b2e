"""Builds a decoder whose projections are rounded to fit the inputs that sample texts give them."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from engine.calibration.gptq import FittedWeight, InputStatistics, WeightFormat, fit_weight
from engine.calibration.trace import Trace
from engine.convert.checkpoint import Checkpoint
from engine.convert.config import CheckpointConfig
from engine.convert.decoder import DecoderBuilder
from engine.convert.layer import FloatArray, Layer, Projection
from engine.convert.writer import GraphWriter
from engine.core.errors import InputError
from engine.core.requests.events import Progress, Report

FOUR_BITS, WITH_ZERO_POINTS, EIGHT_BITS = WeightFormat(4), WeightFormat(4, has_zero_points=True), WeightFormat(8)


class MatrixName(NamedTuple):
    layer: int
    role: str


class FittingBuilder(DecoderBuilder):
    """Fits each projection to the last stream of `samples`, which runs the rounded weights.

    If there are two streams, the first runs the exact weights, and each projection also makes up for earlier errors.
    """

    # Each may have other bits.
    _stacks_query_key_value = False

    def __init__(
        self,
        graph: GraphWriter,
        weights: Checkpoint,
        config: CheckpointConfig,
        samples: Trace,
        formats: Mapping[MatrixName, WeightFormat],
        report: Report,
    ) -> None:
        super().__init__(graph, weights, config.decoder, config.prefix)
        self._samples, self._traces, self._formats, self._report = samples, [samples], formats, report
        self._names: dict[Projection, MatrixName] = {}
        self._statistics: dict[str, InputStatistics] = {}
        self._began = time.monotonic()

    def build(self, embeddings: str) -> None:
        table = self._weights[f"{self._prefix}.embed_tokens.weight"]
        for trace in self._traces:
            trace.values[embeddings] = np.tile(table[trace.tokens.ids].astype(np.float32), (trace.streams, 1, 1))
        del table
        super().build(embeddings)

    def _begin_layer(self, index: int, layer: Layer) -> None:
        self._names = {projection: MatrixName(index, role) for role, projection in layer.projections.items()}
        count = self._model.num_hidden_layers
        left = (time.monotonic() - self._began) * (count - index) / index if index else 0
        self._report(Progress(phase="calibrating", done=index, total=count, seconds_left=left))

    def _add_and_norm(self, scale: FloatArray | None, residual: str, update: str | None) -> tuple[str, str]:
        """Every block begins here, so nothing that was computed before is needed again."""
        normed, total = super()._add_and_norm(scale, residual, update)
        for trace in self._traces:
            trace.compute(normed, total)
            trace.keep_only(normed, total)
        return normed, total

    def _wanted_tokens(self, hidden: str, width: int) -> str:
        """The last layer is fitted to every token, although the graph runs it for a text's last alone."""
        selected = super()._wanted_tokens(hidden, width)
        for trace in self._traces:
            trace.compute(hidden)
            trace.values[selected] = trace.values[hidden]
        return selected

    def _linear(self, value: str, *parts: Projection) -> str:
        [projection], graph = parts, self._graph
        name = self._names[projection]
        for trace in self._traces:
            trace.compute(value)
        if value not in self._statistics:
            *exact, inputs = self._samples.values[value]
            if not np.isfinite(inputs).all():
                raise InputError(f"The model gives NaN or infinite values in layer {name.layer}. Check its weights.")
            self._statistics.clear()
            self._statistics[value] = InputStatistics(inputs, *exact)
        form = self._formats.get(name, FOUR_BITS)
        fitted = fit_weight(projection.weight, self._statistics[value], form, graph.target.dtype)
        stored = graph.unique_name("linear")
        product = graph.quantised_matmul(value, graph.quantised(stored, fitted.packed))
        self._multiply(name, projection.weight, fitted, value, product)
        return graph.add_bias(stored, product, projection.bias)

    def _multiply(self, name: MatrixName, weight: FloatArray, fitted: FittedWeight, value: str, product: str) -> None:
        """Gives each trace the values of the tensor `product`, which is `value` times the projection."""
        exact, rounded = self._samples.values[value]
        self._samples.values[product] = np.stack([exact @ weight.T, rounded @ fitted.values.T])
