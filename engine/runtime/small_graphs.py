"""Runs a small ONNX graph that the engine has made for itself, on the CPU."""

from typing import Any

import onnxruntime as ort


def cpu_session(graph: bytes, threads: int = 1) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Between runs, idle threads would spin on the cores that NumPy needs.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return ort.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
