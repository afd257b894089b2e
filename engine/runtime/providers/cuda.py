"""NVIDIA GPUs, through onnxruntime-gpu."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import onnxruntime as ort

from engine.families.graph import GraphFacts
from engine.runtime.providers.base import Provider
from engine.sources.description import SessionSettings

# CUDA graphs need fixed buffers, the cache is placed on device 0, and the rest are genai's own arena keys.
_NOT_PASSED_ON = frozenset(
    {
        "enable_cuda_graph",
        "device_id",
        "max_mem",
        "arena_extend_strategy",
        "initial_chunk_size_bytes",
        "max_dead_bytes_per_chunk",
        "initial_growth_chunk_size_bytes",
    }
)


class Cuda(Provider):
    name = "cuda"
    runtime_name = "CUDAExecutionProvider"
    how_to_install = "It needs onnxruntime-gpu[cuda,cudnn] in place of any other onnxruntime (run.py --runtime cuda)."
    # Buffers made from Python come from an arena that doubles and never shrinks, so the cache grows seldom.
    growth_step = 1024
    cache_overhead = 2

    def why_absent(self) -> str | None:
        if reason := super().why_absent():
            return reason
        return None if _has_device() else "No NVIDIA GPU answers. Install or update its driver."

    def obstacle(self, decoder: GraphFacts) -> str | None:
        return "its float32 attention has no CUDA kernel" if decoder.attention and not decoder.is_half else None

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        ort.preload_dlls()
        given = settings.provider_options.get(self.name, {})
        chosen = {key: value for key, value in given.items() if key not in _NOT_PASSED_ON}
        # By default the arena doubles each time, and float32 products are rounded more than the self-check allows.
        ours = {"device_id": "0", "arena_extend_strategy": "kSameAsRequested", "use_tf32": "0"}
        return [(self.runtime_name, chosen | ours)]

    def own_memory(self) -> int | None:
        free = _ask_driver("memory.free")
        return int(free[0]) * 2**20 if free and free[0].isdecimal() else None

    def adapters(self) -> list[str]:
        return _ask_driver("name,driver_version")

    def facts(self) -> Mapping[str, str]:
        return {"Adapter": f"{next(iter(self.adapters()), 'device 0')}. CUDA_VISIBLE_DEVICES chooses another."}


def _has_device() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    return False


def _ask_driver(fields: str) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    with suppress(OSError, subprocess.SubprocessError):
        command += [f"--id={visible}"] if visible else []
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
    return []
