"""Builds the ONNX graph of the decoder that an `Architecture` describes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from engine.convert.architectures.base import Architecture, AttentionLayer, ConvolutionLayer, RopeConfig
from engine.convert.checkpoint import Checkpoint
from engine.convert.layer import FloatArray, Layer, Projection, can_rotate, hadamard, norm_scale, rotated, rotation_size
from engine.convert.quantize import Rounding, quantize
from engine.convert.rotary import offset_positions, read_rotary, slice_tables, write_tables
from engine.convert.tensors import HEAD
from engine.convert.writer import GraphWriter, Quantised, onnx_type

PAST_CONVOLUTION, PRESENT_CONVOLUTION = "past.%d.conv", "present.%d.conv"
LOGIT_OFFSETS = "logit_offsets"
_BATCH, _NEW = "batch_size", "sequence_length"
_HEAD_ROWS_AT_ONCE = 4096
_TO_THE_END = 2**31 - 1
_TIED_TABLE_ROUNDING = Rounding(8, 64)
# In a plain int4 build, this last fraction of the layers keeps 8 bits. The extra bytes gain the most there.
_SENSITIVE_SHARE = 1 / 16
_ACTIVATIONS: Mapping[str, Callable[[GraphWriter, str], str]] = {
    "silu": lambda graph, value: graph.op("Mul", value, graph.op("Sigmoid", value)),
    "gelu_pytorch_tanh": lambda graph, value: graph.op("FastGelu", value),
}


class _RopeInputs(NamedTuple):
    """One rotary embedding in a graph. `positions` is empty if attention applies the embedding itself."""

    config: RopeConfig
    width: int
    tables: list[str]
    positions: str


def is_sensitive_layer(index: int, count: int) -> bool:
    return index >= count - round(count * _SENSITIVE_SHARE)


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

    _stacks_query_key_value = True

    def __init__(self, graph: GraphWriter, weights: Checkpoint, model: Architecture, prefix: str) -> None:
        self._graph, self._weights, self._model, self._prefix = graph, weights, model, prefix
        self._rotates = graph.target.rotates and can_rotate(model)
        self._headroom = model.float16_headroom if graph.target.dtype == np.float16 else 1
        self._epsilon = model.norm_epsilon / self._headroom**2
        self._tied_head: Quantised | None = None
        self._rounding: Rounding | None = None
        mask = graph.input("attention_mask", np.int64, [_BATCH, "total_sequence_length"])
        positions = "" if graph.target.fuses_rotary else graph.input("position_ids", np.int64, [_BATCH, _NEW])
        # DirectML cannot prefill a chunk on top of a KV cache, so it could not score in bounded memory anyway.
        self._logit_offsets = "" if graph.target.provider == "dml" else graph.optional_input(LOGIT_OFFSETS, [0])
        lengths = graph.op("ReduceSum", mask, graph.integers([1]), keepdims=0)
        self._last_position = graph.op("Sub", lengths, graph.integers([1]))
        width = graph.op("Gather", graph.op("Shape", mask), graph.integers(1))
        self._lengths = [graph.op("Cast", value, to=onnx_type(np.int32)) for value in (self._last_position, width)]
        self._ropes: list[_RopeInputs] = []
        for kind in model.layers:
            if isinstance(kind, AttentionLayer) and kind.rope and not self._rope_of(kind):
                self._ropes.append(self._write_rope(kind.rope, positions, width))

    def embed(self) -> str:
        """Adds the token embedding lookup. In a quantised CPU model, a tied LM head shares its table, to save space."""
        graph, target = self._graph, self._graph.target
        fits_blocks = self._model.hidden_size % _TIED_TABLE_ROUNDING.block_size == 0
        may_share = target.bits == 4 or (target.bits == 8 and self._model.shares_int8_table)
        if HEAD in self._weights or not (may_share and fits_blocks and target.provider == "cpu"):
            return embed_tokens(graph, self._weights, self._prefix)
        self._tied_head = graph.quantised("lm_head", quantize(self._head_weight(rotate=True), _TIED_TABLE_ROUNDING))
        rows = graph.quantised_lookup(graph.input("input_ids", np.int64, [_BATCH, _NEW]), self._tied_head)
        # The shared table is stored rotated, so its rows already suit a rotated residual stream.
        return rows if self._rotates else self._rotate(rows)

    def build(self, embeddings: str) -> None:
        graph, model, target = self._graph, self._model, self._graph.target
        if (factor := model.scales.embedding / self._headroom) != 1:
            embeddings = graph.op("Mul", embeddings, graph.weight("embedding_scale", np.array([factor])))
        residual = self._rotate(embeddings) if self._rotates and not self._tied_head else embeddings
        update, count = None, model.num_hidden_layers
        for index, kind in enumerate(model.layers):
            layer = Layer(self._weights, f"{self._prefix}.layers.{index}", model, kind, self._headroom)
            self._rounding = target.rounding(sensitive=is_sensitive_layer(index, count), rotated=self._rotates)
            # In float16, a scaled channel could overflow.
            if target.bits and target.dtype == np.float32:
                layer.balance()
            if self._rotates:
                layer.rotate()
            self._begin_layer(index, layer)
            normed, residual = self._add_and_norm(layer.norm_before_mixer, residual, update)
            if isinstance(kind, ConvolutionLayer):
                mixed = self._convolution(index, kind, layer, normed)
            else:
                mixed = self._attention(index, kind, layer, normed)
            if index == count - 1:
                mixed = self._wanted_tokens(mixed, layer.output.weight.shape[1])
                residual = self._wanted_tokens(residual, model.hidden_size)
            update = self._norm(layer.norm_after_mixer, self._linear(mixed, layer.output))
            normed, residual = self._add_and_norm(layer.norm_before_mlp, residual, update)
            update = self._norm(layer.norm_after_mlp, self._feed_forward(layer, normed))
        assert update
        rows = "logit_rows" if self._logit_offsets else _BATCH
        graph.output("logits", [rows, 1, model.vocab_size], self._head(residual, update))

    def _begin_layer(self, index: int, layer: Layer) -> None:
        """Is called once a layer's weights are final, and before its nodes are added."""

    def _write_rope(self, config: RopeConfig, positions: str, mask_width: str) -> _RopeInputs:
        graph, rotary = self._graph, read_rotary(self._model, config)
        suffix = f"_{len(self._ropes)}" if self._ropes else ""
        tables = write_tables(graph, rotary, self._model.max_position_embeddings, suffix)
        if graph.target.fuses_rotary:
            return _RopeInputs(config, rotary.width, slice_tables(graph, rotary, tables, mask_width), "")
        return _RopeInputs(config, rotary.width, tables, offset_positions(graph, rotary, positions))

    def _rope_of(self, kind: AttentionLayer) -> _RopeInputs | None:
        return next((rope for rope in self._ropes if rope.config == kind.rope), None)

    def _final_scale(self) -> FloatArray:
        """The factor on the logits goes into the last norm, so that a tied head still equals the embedding table."""
        scale = norm_scale(self._weights, f"{self._prefix}.{self._model.tensors.final_norm}", self._model)
        return scale * np.float32(self._model.scales.logits)

    def _head(self, residual: str, update: str) -> str:
        graph, scale = self._graph, self._final_scale()
        if self._rotates:
            normed = self._rotate(self._norm(scale, self._rotate(graph.op("Add", residual, update))))
        else:
            normed, _ = self._add_and_norm(scale, residual, update)
        bias = self._weights.get("lm_head.bias")
        if self._tied_head:
            product = graph.quantised_matmul(normed if self._rotates else self._rotate(normed), self._tied_head)
            return graph.add_bias("lm_head", product, bias)
        rounding = graph.target.rounding(sensitive=True, rotated=self._rotates)
        return graph.linear("lm_head", normed, self._head_weight(rotate=self._rotates), bias, rounding)

    def _head_weight(self, *, rotate: bool) -> NDArray[Any]:
        weight = self._weights[HEAD if HEAD in self._weights else f"{self._prefix}.embed_tokens.weight"]
        if not rotate:
            return weight
        # float16 saves memory on by far the largest matrix, and is exact enough before quantising to 8 bits.
        result = np.empty(weight.shape, np.float16)
        for start in range(0, len(weight), _HEAD_ROWS_AT_ONCE):
            rows = slice(start, start + _HEAD_ROWS_AT_ONCE)
            result[rows] = rotated(weight[rows], rotation_size(self._model.hidden_size))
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
        index = self._last_real_token(hidden)
        index = graph.op("Add", index, graph.reshape(self._logit_offsets, 1, -1, 1))
        return graph.reshape(graph.op("GatherND", hidden, index, batch_dims=1), -1, 1, width)

    def _last_real_token(self, hidden: str) -> str:
        """Returns the index in `hidden` of each right-padded row's last real token, with the shape [batch, 1, 1]."""
        graph = self._graph
        last_new = graph.op("Sub", graph.op("Shape", hidden, start=1, end=2), graph.integers([1]))
        return graph.reshape(graph.op("Min", self._last_position, last_new), -1, 1, 1)

    def _rotate(self, hidden: str) -> str:
        """Applies the Hadamard rotation to hidden states. Applying it a second time undoes it."""
        graph, size = self._graph, rotation_size(self._model.hidden_size)
        blocks = graph.reshape(hidden, -1, size)
        blocks = graph.op("MatMul", blocks, graph.weight(graph.unique_name("hadamard"), hadamard(size)))
        return graph.op("Reshape", blocks, graph.op("Shape", hidden))

    def _add_and_norm(self, scale: FloatArray | None, residual: str, update: str | None) -> tuple[str, str]:
        """Adds `update` to the residual stream, and returns the sum's RMSNorm (if there is a `scale`) and the sum.

        The fused operators square in float32, except on DirectML. Plain operators would overflow float16 everywhere.
        """
        if update is None:
            return self._norm(scale, residual), residual
        graph = self._graph
        if scale is None:
            total = graph.op("Add", residual, update)
            return total, total
        normed, total = graph.unique_name("normed"), graph.unique_name("residual")
        inputs = [residual, update, graph.weight(graph.unique_name("scale"), scale)]
        graph.node("SkipSimplifiedLayerNormalization", inputs, [normed, "", "", total], epsilon=self._epsilon)
        return normed, total

    def _norm(self, scale: FloatArray | None, value: str, epsilon: float = 0) -> str:
        """Returns the RMSNorm of `value`, or `value` itself if there is no `scale`.

        The default `epsilon` suits a value that is divided by the float16 headroom, as the residual stream is.
        """
        if scale is None:
            return value
        graph, epsilon = self._graph, epsilon or self._epsilon
        stored = graph.weight(graph.unique_name("scale"), scale)
        return graph.op("SimplifiedLayerNormalization", value, stored, axis=-1, epsilon=epsilon, stash_type=1)

    def _linear(self, value: str, *parts: Projection) -> str:
        """Applies one or more projections to `value`, stacked into a single matrix multiplication."""
        biases = [np.zeros(len(part.weight), np.float32) if part.bias is None else part.bias for part in parts]
        bias = np.concatenate(biases) if any(part.bias is not None for part in parts) else None
        weight = np.concatenate([part.weight for part in parts]) if len(parts) > 1 else parts[0].weight
        return self._graph.linear(self._graph.unique_name("linear"), value, weight, bias, self._rounding)

    def _attention(self, index: int, kind: AttentionLayer, layer: Layer, value: str) -> str:
        graph, model, rope = self._graph, self._model, self._rope_of(kind)
        past_shape = (_BATCH, model.kv_heads, "past_sequence_length", model.head_size)
        present_shape = (_BATCH, model.kv_heads, "total_sequence_length", model.head_size)
        past, present = [], []
        for part in ("key", "value"):
            past.append(graph.input(f"past_key_values.{index}.{part}", graph.target.dtype, past_shape))
            present.append(graph.output(f"present.{index}.{part}", present_shape))
        tables = rope.tables if rope and graph.target.fuses_rotary else []
        projected = self._query_key_value(layer, rope, value)
        attended = graph.unique_name("attended")
        graph.node(
            "GroupQueryAttention",
            [*projected, *past, *self._lengths, *tables],
            [attended, *present],
            num_heads=model.num_attention_heads,
            kv_num_heads=model.kv_heads,
            scale=float(model.scales.attention),
            do_rotary=int(bool(tables)),
            local_window_size=kind.window,
        )
        return attended

    def _query_key_value(self, layer: Layer, rope: _RopeInputs | None, value: str) -> list[str]:
        graph, model, norms = self._graph, self._model, layer.query_key_norms
        if self._stacks_query_key_value and graph.target.fuses_rotary and not norms:
            return [self._linear(value, *layer.inputs), "", ""]
        parts = [self._linear(value, projection) for projection in layer.inputs]
        for index, heads in enumerate((model.num_attention_heads, model.kv_heads)):
            if norms and model.norms_each_head:
                normed = self._norm(
                    norms[index], graph.reshape(parts[index], 0, -1, model.head_size), model.norm_epsilon
                )
                parts[index] = graph.reshape(normed, 0, -1, heads * model.head_size)
            elif norms:
                parts[index] = self._norm(norms[index], parts[index], model.norm_epsilon)
            if rope and not graph.target.fuses_rotary:
                is_partial = rope.width < model.head_size
                extent = {"num_heads": heads, "rotary_embedding_dim": rope.width} if is_partial else {}
                parts[index] = graph.op("RotaryEmbedding", parts[index], rope.positions, *rope.tables, **extent)
        return parts

    def _convolution(self, index: int, kind: ConvolutionLayer, layer: Layer, value: str) -> str:
        """Adds a gated causal convolution, whose state is its input at the last `kernel_size - 1` tokens.

        It is a sum of shifted products, which every onnxruntime has, and whose result does not depend on how a text
        is divided into steps.
        """
        graph, kept = self._graph, kind.kernel_size - 1
        state_shape = (_BATCH, self._model.hidden_size, kept)
        past = graph.input(PAST_CONVOLUTION % index, graph.target.dtype, state_shape)
        input_gate, output_gate, signal = (self._linear(value, projection) for projection in layer.inputs)
        earlier = graph.op("Transpose", past, perm=[0, 2, 1])
        history = graph.op("Concat", earlier, graph.op("Mul", input_gate, signal), axis=1)
        latest = graph.op("Add", self._last_real_token(value), graph.reshape(graph.integers(range(1, kept + 1)), -1, 1))
        state = graph.op("Transpose", graph.op("GatherND", history, latest, batch_dims=1), perm=[0, 2, 1])
        graph.output(PRESENT_CONVOLUTION % index, state_shape, state)
        total = ""
        for tap in range(kind.kernel_size):
            shifted = graph.op("Slice", history, *map(graph.integers, ([tap], [tap - kept or _TO_THE_END], [1])))
            term = graph.op("Mul", shifted, graph.weight(graph.unique_name("tap"), layer.kernel.weight[:, 0, tap]))
            total = graph.op("Add", total, term) if total else term
        return graph.op("Mul", output_gate, graph.add_bias(graph.unique_name("kernel"), total, layer.kernel.bias))

    def _feed_forward(self, layer: Layer, value: str) -> str:
        activated = _ACTIVATIONS[self._model.activation](self._graph, self._linear(value, layer.gate))
        up = self._linear(value, layer.up)
        return self._linear(self._graph.op("Mul", activated, up), layer.down)
