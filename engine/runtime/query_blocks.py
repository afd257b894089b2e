"""Measures how many tokens the CPU's flash attention takes at once. That depends on the processor's cache size."""

import functools

import numpy as np
import onnx

from engine.runtime.small_graphs import cpu_session

_MIN_PROBE_WIDTH = 64  # With this many outputs, two kinds of rounding do not agree by chance.


@functools.cache
def query_block_size(head_size: int) -> int | None:
    """Returns the size of the blocks into which attention cuts a step's tokens, or None if it makes no difference.

    A token that is alone in the last block is rounded differently, so this looks for the shortest step whose last
    token changes when more tokens follow it. A block has at most twice as many tokens as a head has channels.
    """
    heads, longest = max(1, _MIN_PROBE_WIDTH // head_size), 2 * head_size + 2
    session = cpu_session(_attention_graph(heads))
    tokens = np.random.default_rng(0).standard_normal((1, longest, 3 * heads * head_size), np.float32)
    empty = np.zeros((1, heads, 0, head_size), np.float32)

    def attend(count: int) -> np.ndarray:
        lengths = {"last": np.array([count - 1], np.int32), "total": np.array(count, np.int32)}
        [[attended]] = session.run(["attended"], {"tokens": tokens[:, :count], "past": empty, **lengths})
        return np.asarray(attended)

    together = attend(longest)
    return next((at for at in range(2, longest - 1) if not np.array_equal(attend(at + 1)[at], together[at])), None)


def _attention_graph(heads: int) -> bytes:
    text = f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        attend (float[1, ?, ?] tokens, float[1, ?, ?, ?] past, int32[1] last, int32 total) => (float[1, ?, ?] attended)
        {{
            attended, keys, values = com.microsoft.GroupQueryAttention<num_heads = {heads}, kv_num_heads = {heads}>(
                tokens, , , past, past, last, total
            )
        }}
    """
    return bytes(onnx.parser.parse_model(text).SerializeToString())
