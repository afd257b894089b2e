"""The decoder graph of Llama and its kin. Qwen2 adds biases, and Qwen3 norms on Q and K: the weights tell."""

import numpy as np

from engine.convert.architecture import Architecture
from engine.convert.checkpoint import Checkpoint
from engine.convert.writer import GraphWriter, onnx_type

_BATCH, _NEW = "batch_size", "sequence_length"


def embed_tokens(graph: GraphWriter, weights: Checkpoint, prefix: str) -> str:
    table = weights[f"{prefix}.embed_tokens.weight"]
    ids = graph.input("input_ids", np.int64, [_BATCH, _NEW])
    if graph.target.provider != "cpu" or table.dtype.itemsize >= graph.target.dtype.itemsize:
        return graph.op("Gather", graph.weight("embed_tokens", table), ids)
    # Left in its 16 bits, the table is exact and half the size.
    rows = graph.op("Gather", graph.weight("embed_tokens", table, table.dtype), ids)
    return graph.op("Cast", rows, to=onnx_type(graph.target.dtype))


class DecoderBuilder:
    def __init__(self, graph: GraphWriter, weights: Checkpoint, shape: Architecture, prefix: str) -> None:
        self._graph, self._weights, self._shape, self._prefix = graph, weights, shape, prefix
        mask = graph.input("attention_mask", np.int64, [_BATCH, "total_sequence_length"])
        self._positions = "" if graph.target.fuses_rotary else graph.input("position_ids", np.int64, [_BATCH, _NEW])
        lengths = graph.op("ReduceSum", mask, graph.integers([1]), keepdims=0)
        self._last_position = graph.op("Sub", lengths, graph.integers([1]))
        width = graph.op("Gather", graph.op("Shape", mask), graph.integers(1))
        self._lengths = [graph.op("Cast", value, to=onnx_type(np.int32)) for value in (self._last_position, width)]
        angles = np.outer(np.arange(shape.context_length, dtype=np.float32), shape.rotary_frequencies)
        self._rotary_tables = [graph.weight("cos_cache", np.cos(angles)), graph.weight("sin_cache", np.sin(angles))]

    def build(self, embeddings: str) -> None:
        graph, shape = self._graph, self._shape
        residual, update = embeddings, None
        for index in range(shape.layers):
            layer = f"{self._prefix}.layers.{index}"
            normed, residual = self._add_and_norm(f"{layer}.input_layernorm", residual, update)
            update = self._attention(f"{layer}.self_attn", index, normed)
            normed, residual = self._add_and_norm(f"{layer}.post_attention_layernorm", residual, update)
            update = self._feed_forward(f"{layer}.mlp", normed)
        normed, _ = self._add_and_norm(f"{self._prefix}.norm", residual, update)
        head = "lm_head.weight" if "lm_head.weight" in self._weights else f"{self._prefix}.embed_tokens.weight"
        logits = graph.linear("lm_head", self._last_token(normed), self._weights[head])
        graph.output("logits", [_BATCH, 1, shape.vocab_size], logits)

    def _last_token(self, hidden: str) -> str:
        """Only the last token needs logits. In a batch padded on the right, that is each row's last real one."""
        graph = self._graph
        last_new = graph.op("Sub", graph.op("Shape", hidden, start=1, end=2), graph.integers([1]))
        index = graph.reshape(graph.op("Min", self._last_position, last_new), -1, 1, 1)
        return graph.op("GatherND", hidden, index, batch_dims=1)

    def _add_and_norm(self, name: str, residual: str, update: str | None) -> tuple[str, str]:
        """The fused operators square in float32. Plain ones would overflow float16 on real activations."""
        if update is None:
            return self._norm(name, residual), residual
        graph = self._graph
        normed, total = graph.fresh("normed"), graph.fresh("residual")
        inputs = [residual, update, graph.weight(name, self._weights[f"{name}.weight"])]
        graph.node(
            "SkipSimplifiedLayerNormalization", inputs, [normed, "", "", total], epsilon=self._shape.norm_epsilon
        )
        return normed, total

    def _norm(self, name: str, value: str) -> str:
        scale = self._graph.weight(name, self._weights[f"{name}.weight"])
        epsilon = self._shape.norm_epsilon
        return self._graph.op("SimplifiedLayerNormalization", value, scale, axis=-1, epsilon=epsilon, stash_type=1)

    def _linear(self, value: str, *names: str) -> str:
        """Several projections of one input are stacked into a single product."""
        weight = np.concatenate([self._weights[f"{name}.weight"] for name in names])
        biases = [self._weights[f"{name}.bias"] for name in names if f"{name}.bias" in self._weights]
        return self._graph.linear(names[0], value, weight, np.concatenate(biases) if biases else None)

    def _attention(self, name: str, index: int, value: str) -> str:
        graph, shape = self._graph, self._shape
        past, present = [], []
        for part in ("key", "value"):
            dims = [[_BATCH, shape.kv_heads, f"{when}_sequence_length", shape.head_size] for when in ("past", "total")]
            past.append(graph.input(f"past_key_values.{index}.{part}", graph.target.dtype, dims[0]))  # type: ignore[arg-type]
            present.append(graph.output(f"present.{index}.{part}", dims[1]))  # type: ignore[arg-type]
        fused = graph.target.fuses_rotary
        inputs = [*self._query_key_value(name, value), *past, *self._lengths, *(self._rotary_tables if fused else [])]
        attended = graph.fresh("attended")
        graph.node(
            "GroupQueryAttention",
            inputs,
            [attended, *present],
            num_heads=shape.heads,
            kv_num_heads=shape.kv_heads,
            scale=shape.head_size**-0.5,
            do_rotary=int(fused),
        )
        return self._linear(attended, f"{name}.o_proj")

    def _query_key_value(self, name: str, value: str) -> list[str]:
        graph, shape = self._graph, self._shape
        projections = [f"{name}.{part}_proj" for part in "qkv"]
        normed_heads = f"{name}.q_norm.weight" in self._weights
        if graph.target.fuses_rotary and not normed_heads:
            return [self._linear(value, *projections), "", ""]
        parts = [self._linear(value, projection) for projection in projections]
        for index, (part, heads) in enumerate((("q", shape.heads), ("k", shape.kv_heads))):
            if normed_heads:
                each_head = self._norm(f"{name}.{part}_norm", graph.reshape(parts[index], 0, -1, shape.head_size))
                parts[index] = graph.reshape(each_head, 0, -1, heads * shape.head_size)
            if not graph.target.fuses_rotary:
                parts[index] = graph.op("RotaryEmbedding", parts[index], self._positions, *self._rotary_tables)
        return parts

    def _feed_forward(self, name: str, value: str) -> str:
        graph = self._graph
        gate = self._linear(value, f"{name}.gate_proj")
        opened = graph.op("Mul", gate, graph.op("Sigmoid", gate))
        return self._linear(graph.op("Mul", opened, self._linear(value, f"{name}.up_proj")), f"{name}.down_proj")
