"""Follows sample texts through a decoder's graph while it is written, so that only one layer is ever in memory.

The projections are multiplied in NumPy by the caller. The nodes between them run in onnxruntime, in float32, so
calibration needs no description of an architecture besides the converter's own.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from engine.convert.layer import FloatArray
from engine.convert.writer import GraphWriter, onnx_type, serialised
from engine.runtime.machine import default_threads
from engine.runtime.small_graphs import cpu_session


class SampleTokens:
    """The tokens of some texts. A beginning that several share, such as a system prompt, is computed and counted once.

    Texts are taken until there are `limit` tokens, and each adds at most `limit_each`.
    """

    def __init__(self, texts: Iterable[Sequence[int]], limit: int, limit_each: int | None = None) -> None:
        self.ids: list[int] = []
        self.texts: list[list[int]] = []  # The places in `ids` of each text's tokens.
        places: dict[tuple[int, int], int] = {}  # By the place of the token before, and the token's id.
        for text in texts:
            own, before = list[int](), len(self.ids)
            for token_id in text:
                key = (own[-1] if own else -1, token_id)
                if key not in places:
                    if len(self.ids) >= min(limit, before + (limit_each or limit)):
                        break
                    places[key] = len(self.ids)
                    self.ids.append(token_id)
                own.append(places[key])
            if len(self.ids) > before:
                self.texts.append(own)


class Trace:
    """The values of some of a graph's tensors on sample texts, each as [streams, tokens, channels].

    A stream is one version of the model, such as that with exact weights or that with rounded ones.
    """

    def __init__(self, graph: GraphWriter, tokens: SampleTokens, streams: int) -> None:
        self._graph, self.tokens, self.streams = graph, tokens, streams
        self.values: dict[str, FloatArray] = {}

    def compute(self, *names: str) -> None:
        """Adds the tensors `names` to `values`, by running the nodes between them and the tensors that are known."""
        if not (wanted := [name for name in dict.fromkeys(names) if name not in self.values]):
            return
        nodes, needed = list[onnx.NodeProto](), set(wanted)
        for node in reversed(self._graph.graph.node):
            if not (needed - self.values.keys()).isdisjoint(node.output):
                nodes.insert(0, node)
                needed.update(filter(None, node.input))
        known = {name: value for name, value in self.values.items() if name in needed}
        inputs = [value for value in self._graph.graph.input if value.name in needed - known.keys()]
        sample = _first_step_inputs(inputs, 1) | {name: value[:1] for name, value in known.items()}
        session = cpu_session(self._subgraph(nodes, needed, sample, wanted), default_threads())
        for places in self.tokens.texts:
            fixed = _first_step_inputs(inputs, len(places))
            for stream in range(self.streams):
                given = {name: value[stream, places][None] for name, value in known.items()}
                for name, [result] in zip(wanted, session.run(wanted, fixed | given), strict=True):
                    if name not in self.values:
                        self.values[name] = np.empty((self.streams, len(self.tokens.ids), result.shape[1]), np.float32)
                    self.values[name][stream, places] = result

    def keep_only(self, *names: str) -> None:
        self.values = {name: self.values[name] for name in names}

    def _subgraph(
        self, nodes: list[onnx.NodeProto], needed: Collection[str], inputs: dict[str, NDArray[Any]], outputs: list[str]
    ) -> bytes:
        weights = {one.name: self._graph.read_back(one) for one in self._graph.graph.initializer if one.name in needed}
        weights |= {name: array.astype(np.float32) for name, array in weights.items() if array.dtype == np.float16}
        declared = [
            helper.make_tensor_value_info(name, onnx_type(array.dtype), [None] * array.ndim)
            for name, array in inputs.items()
        ]
        results = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs]
        constants = [numpy_helper.from_array(array, name) for name, array in weights.items()]
        return serialised(helper.make_graph(nodes, "traced", declared, results, constants))


def _first_step_inputs(inputs: Iterable[onnx.ValueInfoProto], length: int) -> dict[str, NDArray[Any]]:
    """Returns the values of a decoder's `inputs` for one text of `length` tokens, with nothing cached."""
    given = {"attention_mask": np.ones((1, length), np.int64), "position_ids": np.arange(length, dtype=np.int64)[None]}

    def empty_state(value: onnx.ValueInfoProto) -> NDArray[Any]:
        _, *dims = value.type.tensor_type.shape.dim  # The number of cached tokens is symbolic, so its value is 0.
        return np.zeros((1, *(dim.dim_value for dim in dims)), np.float32)

    return {value.name: given[value.name] if value.name in given else empty_state(value) for value in inputs}
