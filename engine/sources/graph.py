"""Reads the structure of an ONNX file without loading it into onnxruntime."""

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from engine.core.errors import InputError
from engine.families.graph import (
    SHARED_KEYS,
    WINDOWED_CACHE,
    AttentionNode,
    GraphFacts,
    Operators,
    RopeSwitch,
    TensorSpec,
)
from engine.sources.description import path_inside, require_file

_MATMULS = ("MatMul", "MatMulNBits", "Gemm")
# From this index on, GroupQueryAttention's inputs are optional extras such as a bias and sinks.
_FIRST_EXTRA_INPUT = 10


def inspect_graph(path: Path, *, has_weights: bool = True) -> GraphFacts:
    """Reads an ONNX file. Without `has_weights`, its external weights may be absent, and no RoPE switch is sought."""
    model = _load(path)
    graph = model.graph
    if not graph.output:
        raise InputError(f"{path} is not a complete ONNX graph: it has no outputs. Copy or download it again.")
    weight_files = _weight_files(path, graph) if has_weights else ()
    constants = {tensor.name: tensor for tensor in graph.initializer}
    sizes = {name: _byte_count(tensor) for name, tensor in constants.items()}
    quantised = [node for node in graph.node if node.op_type == "MatMulNBits"]
    computed = {name for node in graph.node if node.op_type in (*_MATMULS, "Conv", "Transpose") for name in node.input}
    tables = [name for name, tensor in constants.items() if tensor.external_data and name not in computed]
    matmuls = [node for node in graph.node if node.op_type in _MATMULS and node.input[1] in constants]
    widths = [_attributes(node).get("N") or constants[node.input[1]].dims[-1] for node in matmuls]
    return GraphFacts(
        inputs=_specs(value for value in graph.input if value.name not in constants),
        optional_inputs=_specs(value for value in graph.input if value.name in constants),
        outputs=_specs(graph.output),
        attention=tuple(
            AttentionNode(
                _attributes(node),
                packed=not node.input[1],
                has_extras=any(node.input[_FIRST_EXTRA_INPUT:]),
                pasts=tuple(node.input[3:5]),
            )
            for node in graph.node
            if node.op_type == "GroupQueryAttention"
        ),
        rope_switch=_find_rope_switch(path, graph) if has_weights else None,
        has_quantised_extras=any(any(node.input[4:]) for node in quantised),
        rounds_activations=any(_attributes(node).get("accuracy_level", 0) > 1 for node in quantised),
        weight_bytes=path.stat().st_size + sum(sizes[name] for name in constants if constants[name].external_data),
        quantised_bytes=sum(sizes.get(name, 0) for name in {name for node in quantised for name in node.input}),
        table_bytes=sum(sizes[name] for name in tables),
        # The last matrix multiplication is the LM head, whose memory is counted with the logits.
        widest_layer=max(widths[:-1], default=0),
        operators=_operators(model),
        weight_files=weight_files,
        max_parameters=_max_parameters(path, graph),
        quantised_bits=min((_attributes(node).get("bits", 4) for node in quantised), default=0),
    )


def graph_with_full_cache(path: Path) -> tuple[bytes, str]:
    """Returns the serialised graph, changed to keep a full KV cache in sliding-window layers, and its weights' folder.

    Attention is unchanged. A full KV cache can be truncated anywhere, and runs on every provider and on versions of
    onnxruntime that cannot drop tokens.
    """
    model = _load(path)
    for node in model.graph.node:
        for attribute in [attribute for attribute in node.attribute if attribute.name == WINDOWED_CACHE]:
            node.attribute.remove(attribute)
    # Resolve links, which fill the Hub's cache: for a graph in memory, onnxruntime follows none out of the folder.
    entries = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
    locations = [entry for entry in entries if entry.key == "location"]
    files = {entry.value: (path.parent / entry.value).resolve() for entry in locations}
    folder = os.path.commonpath([file.parent for file in files.values()] or [path.parent])
    for entry in locations:
        entry.value = files[entry.value].relative_to(folder).as_posix()
    return bytes(model.SerializeToString()), folder


def _load(path: Path) -> onnx.ModelProto:
    require_file(path)
    try:
        return onnx.load(path, format="protobuf", load_external_data=False)
    except Exception as error:  # protobuf's DecodeError, whichever backend it uses.
        raise InputError(f"{path} is not a complete ONNX graph ({error}). Copy or download it again.") from None


def _operators(model: onnx.ModelProto) -> Operators:
    """Returns the operators that the runtime must supply: those that the model does not define as functions."""
    defined = {(function.domain, function.name) for function in model.functions}
    used: dict[tuple[str, str], frozenset[str]] = {}
    attention = [node for node in model.graph.node if node.op_type == "GroupQueryAttention"]
    presents = {name for node in attention for name in node.output if name}
    if any(presents.intersection(node.input[3:5]) for node in attention):
        used[attention[0].domain, attention[0].op_type] = frozenset({SHARED_KEYS})
    for node in model.graph.node:
        if (operator := (node.domain, node.op_type)) not in defined:
            names = {attribute.name for attribute in node.attribute} - {WINDOWED_CACHE}
            used[operator] = used.get(operator, frozenset()) | names
    return used


def _max_parameters(path: Path, graph: onnx.GraphProto) -> int:
    per_element: dict[str, int] = {}  # Quantised weights are packed into bytes.
    for node in graph.node:
        if node.op_type in ("MatMulNBits", "GatherBlockQuantized", "QMoE"):
            per_element |= dict.fromkeys(node.input, 8 // _attributes(node).get("bits", 4))
    packed = (tensor for tensor in graph.initializer if tensor.data_type == onnx.TensorProto.UINT8)
    extra = sum(math.prod(tensor.dims) * (per_element.get(tensor.name, 1) - 1) for tensor in packed)
    # The file's size covers weights that lie in nodes or subgraphs.
    return max(sum(math.prod(tensor.dims) for tensor in graph.initializer) + extra, path.stat().st_size // 4)


def _byte_count(tensor: onnx.TensorProto) -> int:
    return math.prod(tensor.dims) * int(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize)


def _specs(values: Iterable[onnx.ValueInfoProto]) -> dict[str, TensorSpec]:
    return {
        value.name: TensorSpec(
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
            tuple(dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim),
        )
        for value in values
        if value.type.HasField("tensor_type")
    }


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def _weight_files(path: Path, graph: onnx.GraphProto) -> tuple[Path, ...]:
    """Returns a graph's weight files. Raises InputError if one is missing or truncated, which could cause a crash."""
    sizes: dict[str, int] = {}
    for tensor in graph.initializer:
        if entries := {entry.key: entry.value for entry in tensor.external_data}:
            end = int(entries.get("offset", 0)) + int(entries.get("length", 0))
            sizes[entries["location"]] = max(end, sizes.get(entries["location"], 0))
    for location, size in sizes.items():
        file = path_inside(path.parent, location, path)
        require_file(file)
        if file.stat().st_size < size:
            raise InputError(f"{file} is cut short: it should have {size:,} bytes. Copy or download it again.")
    return tuple(path_inside(path.parent, location, path) for location in sorted(sizes))


def _find_rope_switch(path: Path, graph: onnx.GraphProto) -> RopeSwitch | None:
    """Finds the comparison with a constant by which a LongRoPE graph picks its rotary table, or returns None."""
    producers = {output: node for node in graph.node for output in node.output}
    conditions = {node.input[0] for node in graph.node if node.op_type == "If"}
    for node in graph.node:
        if node.op_type not in ("Greater", "GreaterOrEqual") or node.input[0] not in producers:
            continue
        measured = producers[node.input[0]]
        by_position = measured.op_type == "ReduceMax" and "position" in measured.input[0]
        if by_position or (node.output[0] in conditions and measured.op_type == "Gather"):
            limit = _scalar(path, graph, producers, node.input[1])
            if limit is not None and limit > 1:
                length = limit - 1 if node.op_type == "GreaterOrEqual" else limit
                if by_position:
                    length += 1  # The last position is one less than the length.
                return RopeSwitch(length, by_mask=not by_position)
    return None


def _scalar(path: Path, graph: onnx.GraphProto, producers: Mapping[str, onnx.NodeProto], name: str) -> int | None:
    tensor = next((tensor for tensor in graph.initializer if tensor.name == name), None)
    if name in producers and producers[name].op_type == "Constant":
        tensor = _attributes(producers[name]).get("value")
    if tensor is None or np.prod(tensor.dims) != 1:
        return None
    return int(onnx.numpy_helper.to_array(tensor, str(path.parent)).item())
