"""Copies KV cache rows within a GPU's memory. Python cannot access that memory, so a tiny ONNX graph does the work."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from engine.runtime.providers.base import Provider
from engine.sources.session_options import SessionSettings

# A [rows, heads, positions, head size] buffer on the device, and the rows to take from it.
Rows = tuple[Any, Sequence[int]]


class RowMover:
    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._sessions: dict[tuple[int, np.dtype[Any]], Any] = {}

    def gather(self, parts: Sequence[Rows], capacity: int, dtype: np.dtype[Any]) -> Any:
        """Copies the chosen KV cache rows into one new GPU buffer, padding short rows by repeating their last token."""

        def join(*parts: Rows) -> Rows:
            count, (_, heads, _, head_size) = sum(len(rows) for _, rows in parts), parts[0][0].shape()
            joined = self._provider.allocate((count, heads, capacity, head_size), dtype)
            self._run(parts, joined, dtype)
            return joined, range(count)

        buffer, _ = functools.reduce(join, parts) if len(parts) > 1 else join(*parts)
        return buffer

    def _run(self, parts: Sequence[Rows], joined: Any, dtype: np.dtype[Any]) -> None:
        if (key := (len(parts), dtype)) not in self._sessions:
            self._sessions[key] = self._new_session(*key)
        binding, indices = self._sessions[key].io_binding(), {}
        for number, (buffer, rows) in enumerate(parts):
            binding.bind_ortvalue_input(f"buffer{number}", buffer)
            indices[f"rows{number}"] = np.array(rows, np.int32)
            indices[f"positions{number}"] = np.arange(joined.shape()[2], dtype=np.int32).clip(max=buffer.shape()[2] - 1)
        for name, array in indices.items():
            binding.bind_cpu_input(name, array)
        binding.bind_ortvalue_output("joined", joined)
        self._sessions[key].run_with_iobinding(binding)

    def _new_session(self, parts: int, dtype: np.dtype[Any]) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.enable_mem_pattern, options.log_severity_level = 1, False, 3
        providers = self._provider.configure(options, SessionSettings(), metacommands=True)
        return ort.InferenceSession(joining_graph(parts, dtype), options, providers=providers, enable_fallback=False)


def joining_graph(parts: int, dtype: np.dtype[Any]) -> bytes:
    """Returns a serialised ONNX model that picks sequences and tokens from `parts` KV cache buffers and joins them."""
    element, numbers = "float16" if dtype == np.float16 else "float", range(parts)
    inputs = ", ".join(f"{element}[?, ?, ?, ?] buffer{n}, int32[?] rows{n}, int32[?] positions{n}" for n in numbers)
    gathers = "".join(
        f"chosen{n} = Gather<axis = 0>(buffer{n}, rows{n}) sized{n} = Gather<axis = 2>(chosen{n}, positions{n}) "
        for n in numbers
    )
    text = f"""
        <ir_version: 10, opset_import: ["" : 21]>
        join ({inputs}) => ({element}[?, ?, ?, ?] joined)
        {{ {gathers} joined = Concat<axis = 0>({", ".join(f"sized{n}" for n in numbers)}) }}
    """
    return bytes(onnx.parser.parse_model(text).SerializeToString())
