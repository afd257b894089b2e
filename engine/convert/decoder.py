"""Builds the ONNX graph of a Llama-like decoder. Qwen2's biases and Qwen3's QK norms are detected from the weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.convert.architecture import Architecture
from engine.convert.checkpoint import Checkpoint
from engine.convert.layer import FloatArray, Layer, Projection, hadamard, rotated, rotation_size
from engine.convert.quantize import Rounding
from engine.convert.rotary import offset_positions, slice_tables, write_tables
from engine.convert.writer import GraphWriter, Quantised, onnx_type

_BATCH, _NEW = "batch_size", "sequence_length"
_HEAD_ROWS_AT_ONCE = 4096
_TO_THE_END = 2**31 - 1
_TIED_TABLE_ROUNDING = Rounding(8, 64)
# In an int4 build, this last fraction of the layers keeps 8 bits. The extra bytes gain the most quality there.
_SENSITIVE_SHARE = 1 / 16


def embed_tokens(graph: GraphWriter, weights: Checkpoint, prefix: str) -> str:
    """Adds the `input_ids` input and the embedding lookup to a graph, and returns the name of the embeddings."""
    table = weights[f"{prefix}.embed_tokens.weight"]
    ids = graph.input("input_ids", np.int64, [_BATCH, _NEW])
    if graph.target.provider != "cpu" or table.dtype.itemsize >= graph.target.dtype.itemsize:
        return graph.op("Gather", graph.weight("embed_tokens", table), ids)
    # Kept in its original 16 bits, the table is exact and half the size.
    rows = graph.op("Gather", graph.weight("embed_tokens", table, table.dtype), ids)
    return graph.op("Cast", rows, to=onnx_type(graph.target.dtype))


class DecoderBuilder:
    """Adds a decoder's nodes and weights to a graph. Methods take and return tensor names."""

    def __init__(self, graph: GraphWriter, weights: Checkpoint, shape: Architecture, prefix: str) -> None:
        self._graph, self._weights, self._shape, self._prefix = graph, weights, shape, prefix
        self._tied_head: Quantised | None = None
        self._rounding: Rounding | None = None
        mask = graph.input("attention_mask", np.int64, [_BATCH, "total_sequence_length"])
        self._positions = "" if graph.target.fuses_rotary else graph.input("position_ids", np.int64, [_BATCH, _NEW])
        # DirectML cannot prefill a chunk on top of a KV cache, so it could not score in bounded memory anyway.
        self._logit_offsets = "" if graph.target.provider == "dml" else graph.optional_input("logit_offsets", [0])
        lengths = graph.op("ReduceSum", mask, graph.integers([1]), keepdims=0)
        self._last_position = graph.op("Sub", lengths, graph.integers([1]))
        width = graph.op("Gather", graph.op("Shape", mask), graph.integers(1))
        self._lengths = [graph.op("Cast", value, to=onnx_type(np.int32)) for value in (self._last_position, width)]
        self._rope_tables = write_tables(graph, shape.rotary, shape.context_length)
        if graph.target.fuses_rotary:
            self._rope_tables = slice_tables(graph, shape.rotary, self._rope_tables, width)
        else:
            self._positions = offset_positions(graph, shape.rotary, self._positions)

    def embed(self) -> str:
        """Adds the token embedding lookup. In an int4 CPU model, a tied LM head shares its table, to save space."""
        graph, target = self._graph, self._graph.target
        is_tied = "lm_head.weight" not in self._weights
        fits_blocks = self._shape.hidden_size % _TIED_TABLE_ROUNDING.block_size == 0
        if not (is_tied and fits_blocks and target.bits == 4 and target.provider == "cpu"):
            return embed_tokens(graph, self._weights, self._prefix)
        self._tied_head = graph.quantised("lm_head", self._head_weight(rotate=True), _TIED_TABLE_ROUNDING)
        return self._rotate(graph.quantised_lookup(graph.input("input_ids", np.int64, [_BATCH, _NEW]), self._tied_head))

    def build(self, embeddings: str) -> None:
        graph, shape, target = self._graph, self._shape, self._graph.target
        residual = self._rotate(embeddings) if target.rotates else embeddings
        update = None
        for index in range(shape.layers):
            name = f"{self._prefix}.layers.{index}"
            layer = Layer(self._weights, name, shape.heads * shape.head_size)
            is_sensitive = index >= shape.layers - round(shape.layers * _SENSITIVE_SHARE)
            self._rounding = target.rounding(sensitive=is_sensitive, rotated=target.rotates)
            # In float16, a scaled channel could overflow.
            if target.bits and target.dtype == np.float32:
                layer.balance()
            if target.rotates:
                layer.rotate(shape.head_size)
            normed, residual = self._add_and_norm(layer.attention_norm, residual, update)
            attended = self._attention(f"{name}.self_attn", index, layer, normed)
            if index == shape.layers - 1:
                attended = self._wanted_tokens(attended, shape.heads * shape.head_size)
                residual = self._wanted_tokens(residual, shape.hidden_size)
            normed, residual = self._add_and_norm(layer.mlp_norm, residual, self._linear(attended, layer.output))
            update = self._feed_forward(layer, normed)
        assert update
        rows = "logit_rows" if self._logit_offsets else _BATCH
        graph.output("logits", [rows, 1, shape.vocab_size], self._head(residual, update))

    def _head(self, residual: str, update: str) -> str:
        graph, target = self._graph, self._graph.target
        scale = self._weights[f"{self._prefix}.norm.weight"]
        if target.rotates:
            normed = self._rotate(self._norm(scale, self._rotate(graph.op("Add", residual, update))))
        else:
            normed, _ = self._add_and_norm(scale, residual, update)
        if self._tied_head:
            return graph.quantised_matmul(self._rotate(normed), self._tied_head)
        rounding = target.rounding(sensitive=True, rotated=target.rotates)
        return graph.linear("lm_head", normed, self._head_weight(rotate=target.rotates), None, rounding)

    def _head_weight(self, *, rotate: bool) -> NDArray[Any]:
        name = "lm_head.weight" if "lm_head.weight" in self._weights else f"{self._prefix}.embed_tokens.weight"
        weight = self._weights[name]
        if not rotate:
            return weight
        # float16 saves memory on by far the largest matrix, and is exact enough before quantising to 8 bits.
        result = np.empty(weight.shape, np.float16)
        for start in range(0, len(weight), _HEAD_ROWS_AT_ONCE):
            rows = slice(start, start + _HEAD_ROWS_AT_ONCE)
            result[rows] = rotated(weight[rows], rotation_size(self._shape.hidden_size))
        return result

    def _wanted_tokens(self, hidden: str, width: int) -> str:
        """Selects the hidden states that need logits: by default the last real token of each right-padded row.

        Scoring asks for more tokens through `logit_offsets`, which count from that last token. They come out as extra
        rows, since onnxruntime-genai recognises a last-token-only graph by the 1 on the second axis of its logits.
        """
        graph = self._graph
        if not self._logit_offsets:
            # DirectML runs one sequence at a time, and cannot capture a graph that copies a shape to the GPU.
            return graph.op("Slice", hidden, *map(graph.integers, ([-1], [_TO_THE_END], [1])))
        last_new = graph.op("Sub", graph.op("Shape", hidden, start=1, end=2), graph.integers([1]))
        index = graph.reshape(graph.op("Min", self._last_position, last_new), -1, 1, 1)
        index = graph.op("Add", index, graph.reshape(self._logit_offsets, 1, -1, 1))
        return graph.reshape(graph.op("GatherND", hidden, index, batch_dims=1), -1, 1, width)

    def _rotate(self, hidden: str) -> str:
        """Applies the Hadamard rotation to hidden states. Applying it a second time undoes it."""
        graph, size = self._graph, rotation_size(self._shape.hidden_size)
        blocks = graph.reshape(hidden, -1, size)
        blocks = graph.op("MatMul", blocks, graph.weight(graph.unique_name("hadamard"), hadamard(size)))
        return graph.op("Reshape", blocks, graph.op("Shape", hidden))

    def _add_and_norm(self, scale: FloatArray, residual: str, update: str | None) -> tuple[str, str]:
        """Adds `update` to the residual stream, and returns the sum's RMSNorm and the sum.

        The fused operators square in float32. Plain operators would overflow float16 on real activations.
        """
        if update is None:
            return self._norm(scale, residual), residual
        graph, epsilon = self._graph, self._shape.norm_epsilon
        normed, total = graph.unique_name("normed"), graph.unique_name("residual")
        inputs = [residual, update, graph.weight(graph.unique_name("scale"), scale)]
        graph.node("SkipSimplifiedLayerNormalization", inputs, [normed, "", "", total], epsilon=epsilon)
        return normed, total

    def _norm(self, scale: FloatArray, value: str) -> str:
        graph, epsilon = self._graph, self._shape.norm_epsilon
        stored = graph.weight(graph.unique_name("scale"), scale)
        return graph.op("SimplifiedLayerNormalization", value, stored, axis=-1, epsilon=epsilon, stash_type=1)

    def _linear(self, value: str, *parts: Projection) -> str:
        """Applies one or more projections to `value`, stacked into a single matrix multiplication."""
        biases = [part.bias for part in parts if part.bias is not None]
        bias = np.concatenate(biases) if biases else None
        weight = np.concatenate([part.weight for part in parts]) if len(parts) > 1 else parts[0].weight
        return self._graph.linear(self._graph.unique_name("linear"), value, weight, bias, self._rounding)

    def _attention(self, name: str, index: int, layer: Layer, value: str) -> str:
        graph, shape = self._graph, self._shape
        past_shape = (_BATCH, shape.kv_heads, "past_sequence_length", shape.head_size)
        present_shape = (_BATCH, shape.kv_heads, "total_sequence_length", shape.head_size)
        past, present = [], []
        for part in ("key", "value"):
            past.append(graph.input(f"past_key_values.{index}.{part}", graph.target.dtype, past_shape))
            present.append(graph.output(f"present.{index}.{part}", present_shape))
        fused = graph.target.fuses_rotary
        projected = self._query_key_value(name, layer, value)
        attended = graph.unique_name("attended")
        graph.node(
            "GroupQueryAttention",
            [*projected, *past, *self._lengths, *(self._rope_tables if fused else [])],
            [attended, *present],
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            scale=shape.head_size**-0.5,
            do_rotary=int(fused),
            local_window_size=shape.window,
        )
        return attended

    def _query_key_value(self, name: str, layer: Layer, value: str) -> list[str]:
        graph, shape, projections = self._graph, self._shape, (layer.query, layer.key, layer.value)
        has_qk_norm = f"{name}.q_norm.weight" in self._weights
        if graph.target.fuses_rotary and not has_qk_norm:
            return [self._linear(value, *projections), "", ""]
        parts = [self._linear(value, projection) for projection in projections]
        for index, (part, heads) in enumerate((("q", shape.heads), ("k", shape.kv_heads))):
            if has_qk_norm:
                each_head = graph.reshape(parts[index], 0, -1, shape.head_size)
                normed = self._norm(self._weights[f"{name}.{part}_norm.weight"], each_head)
                parts[index] = graph.reshape(normed, 0, -1, heads * shape.head_size)
            if not graph.target.fuses_rotary:
                is_partial = shape.rotary.width < shape.head_size
                extent = {"num_heads": heads, "rotary_embedding_dim": shape.rotary.width} if is_partial else {}
                parts[index] = graph.op("RotaryEmbedding", parts[index], self._positions, *self._rope_tables, **extent)
        return parts

    def _feed_forward(self, layer: Layer, value: str) -> str:
        graph = self._graph
        gate = self._linear(value, layer.gate)
        activated = graph.op("Mul", gate, graph.op("Sigmoid", gate))
        up = self._linear(value, layer.up)
        return self._linear(graph.op("Mul", activated, up), layer.down)
