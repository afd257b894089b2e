"""Builds an ONNX graph, writing its weights straight to disk."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from engine.convert.quantize import PackedWeight, Rounding, quantize
from engine.convert.target import Target

PRODUCER = "onnx-playground"
# The newest opset that DirectML has kernels for.
_OPSET = 21
_IR_VERSION = 10
_MICROSOFT = "com.microsoft"
_MICROSOFT_OPERATORS = (
    "FastGelu",
    "GroupQueryAttention",
    "MatMulNBits",
    "MultiHeadAttention",
    "RotaryEmbedding",
    "SkipSimplifiedLayerNormalization",
)
ALIGNMENT = 4096
_INT8_ARITHMETIC = 4  # The accuracy_level at which MatMulNBits quantises activations to 8 bits.

Shape = Sequence[int | str]


class Quantised(NamedTuple):
    """A quantised weight in a graph: the names of its tensors, and its shape as [outputs, inputs]."""

    codes: str
    scales: str
    shape: tuple[int, ...]
    rounding: Rounding
    zero_points: str = ""


class GraphWriter:
    """Adds inputs, nodes and weights to an ONNX graph. Methods take and return tensor names."""

    def __init__(self, data: BinaryIO, target: Target) -> None:
        self.target, self.folder = target, Path(data.name).parent
        self.graph = onnx.GraphProto(name="main")
        self._data = data

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, onnx_type(dtype), shape))
        return name

    def optional_input(self, name: str, default: Sequence[int]) -> str:
        """Declares a one-dimensional int64 input with a default value, so that callers may leave it out."""
        self.graph.initializer.append(numpy_helper.from_array(np.array(default, dtype=np.int64), name))
        return self.input(name, np.int64, [f"{name}_count"])

    def output(self, name: str, shape: Shape, value: str | None = None) -> str:
        """Declares a graph output. `value`, which must be an output of the last node, is renamed to `name`."""
        if value is not None:
            outputs = self.graph.node[-1].output
            outputs[list(outputs).index(value)] = name
        self.graph.output.append(helper.make_tensor_value_info(name, onnx_type(self.target.dtype), shape))
        return name

    def unique_name(self, hint: str) -> str:
        return f"{hint}_{len(self.graph.node)}"

    def node(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        domain = _MICROSOFT if operator in _MICROSOFT_OPERATORS else ""
        name = f"/{self.unique_name(operator)}"
        self.graph.node.append(helper.make_node(operator, inputs, outputs, name, domain=domain, **attributes))

    def op(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.unique_name(operator)
        self.node(operator, inputs, [output], **attributes)
        return output

    def integers(self, values: int | Sequence[int]) -> str:
        name = f"integers_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.array(values, dtype=np.int64), name))
        return name

    def reshape(self, value: str, *shape: int) -> str:
        return self.op("Reshape", value, self.integers(shape))

    def weight(self, name: str, array: NDArray[Any], dtype: DTypeLike | None = None) -> str:
        array = np.ascontiguousarray(array, dtype=dtype or self.target.dtype)
        self._data.write(bytes(-self._data.tell() % ALIGNMENT))
        tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=onnx_type(array.dtype))
        tensor.data_location = onnx.TensorProto.EXTERNAL
        stored_at = {"location": Path(self._data.name).name, "offset": self._data.tell(), "length": array.nbytes}
        for key, value in stored_at.items():
            tensor.external_data.add(key=key, value=str(value))
        self._data.write(array.reshape(-1).view(np.uint8).data)
        self.graph.initializer.append(tensor)
        return name

    def read_back(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        """Returns the values of one of the graph's initializers."""
        if not tensor.external_data:
            return numpy_helper.to_array(tensor)
        self._data.flush()
        dtype, offset = helper.tensor_dtype_to_np_dtype(tensor.data_type), ExternalDataInfo(tensor).offset
        return np.fromfile(self._data.name, dtype, math.prod(tensor.dims), offset=offset or 0).reshape(tensor.dims)

    def linear(
        self, name: str, value: str, weight: NDArray[Any], bias: NDArray[Any] | None, rounding: Rounding | None
    ) -> str:
        """Adds a linear layer whose `weight` is [out, in]. The bias is a separate node, as DirectML requires."""
        if rounding:
            product = self.quantised_matmul(value, self.quantised(name, quantize(weight, rounding)))
        else:
            product = self.op("MatMul", value, self.weight(f"{name}.weight", weight.T))
        return self.add_bias(name, product, bias)

    def add_bias(self, name: str, value: str, bias: NDArray[Any] | None) -> str:
        return value if bias is None else self.op("Add", value, self.weight(f"{name}.bias", bias))

    def quantised(self, name: str, weight: PackedWeight) -> Quantised:
        stored = self.weight(f"{name}.codes", weight.codes, np.uint8), self.weight(f"{name}.scales", weight.scales)
        zeros = "" if weight.zero_points is None else self.weight(f"{name}.zero_points", weight.zero_points, np.uint8)
        return Quantised(*stored, weight.shape, weight.rounding, zeros)

    def quantised_matmul(self, value: str, weight: Quantised) -> str:
        layout = {"N": weight.shape[0], "K": weight.shape[1], **weight.rounding._asdict()}
        accuracy = _INT8_ARITHMETIC if self.target.provider == "cpu" else 0
        stored = filter(None, (weight.codes, weight.scales, weight.zero_points))
        return self.op("MatMulNBits", value, *stored, accuracy_level=accuracy, **layout)

    def quantised_lookup(self, ids: str, table: Quantised) -> str:
        """Looks up `ids` in an 8-bit table and dequantises the rows, whose width must be a whole number of blocks."""
        codes = self.op("Cast", self.op("Gather", table.codes, ids), to=onnx_type(self.target.dtype))
        steps = self.op("Sub", codes, self.weight(self.unique_name("middle"), np.array([128])))
        scales = self.op("Unsqueeze", self.op("Gather", table.scales, ids), self.integers([-1]))
        return self.reshape(self.op("Mul", steps, scales), 0, 0, table.shape[1])


def onnx_type(dtype: DTypeLike) -> int:
    return int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


@contextmanager
def write_graph(path: Path, target: Target) -> Iterator[GraphWriter]:
    """Yields a GraphWriter, and saves its graph to `path` when the block ends. Weights go to `path` plus ".data"."""
    with path.with_name(f"{path.name}.data").open("wb") as data:
        writer = GraphWriter(data, target)
        yield writer
    path.write_bytes(serialised(writer.graph))


def serialised(graph: onnx.GraphProto) -> bytes:
    model = onnx.ModelProto(graph=graph, ir_version=_IR_VERSION, producer_name=PRODUCER)
    model.opset_import.extend([helper.make_opsetid("", _OPSET), helper.make_opsetid(_MICROSOFT, 1)])
    return bytes(model.SerializeToString())
