"""The CUDA provider, which runs models on an NVIDIA GPU through onnxruntime-gpu."""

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
from engine.sources.session_options import SessionSettings

# A model's config cannot set these: CUDA graphs need fixed buffers, and the arena options are onnxruntime-genai's own.
_IGNORED_OPTIONS = (
    "enable_cuda_graph",
    "max_mem",
    "initial_chunk_size_bytes",
    "max_dead_bytes_per_chunk",
    "initial_growth_chunk_size_bytes",
)
_ERRORS_ONLY = 3


class Cuda(Provider):
    name = "cuda"
    runtime_name = "CUDAExecutionProvider"
    how_to_install = "CUDA needs onnxruntime-gpu[cuda,cudnn] as the only onnxruntime (run.py --runtime cuda)."
    # Buffers made from Python come from an arena that doubles and never shrinks, so the cache grows in large steps.
    growth_step = 1024
    cache_overhead = 2
    # CUDA's context and its libraries' workspaces, as measured on an H100.
    context_bytes = 800_000_000

    def why_unavailable(self) -> str | None:
        if reason := super().why_unavailable():
            return reason
        return None if _has_device() else "No NVIDIA GPU was found. Install or update the NVIDIA driver."

    def why_incompatible(self, decoder: GraphFacts) -> str | None:
        return "its float32 attention has no CUDA kernel" if decoder.attention and not decoder.is_half else None

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        ort.preload_dlls()
        # For each session, onnxruntime would warn that it has no CUDA plug-in, although it has CUDA built in.
        ort.set_default_logger_severity(_ERRORS_ONLY)
        configured = settings.safe_provider_options(self.name)
        passed_on = {key: value for key, value in configured.items() if key not in _IGNORED_OPTIONS}
        # By default the arena doubles when it grows, and TF32 rounds float32 products more than the self-check allows.
        # The KV cache is always on device 0.
        forced = {"device_id": "0", "arena_extend_strategy": "kSameAsRequested", "use_tf32": "0"}
        return [(self.runtime_name, passed_on | forced)]

    def own_memory(self) -> int | None:
        free = _query_nvidia_smi("memory.free")
        return int(free[0]) * 2**20 if free and free[0].isdecimal() else None

    def adapters(self) -> list[str]:
        return _query_nvidia_smi("name,driver_version")

    def facts(self) -> Mapping[str, str]:
        return {"Adapter": f"{next(iter(self.adapters()), 'device 0')}. Set CUDA_VISIBLE_DEVICES to use another."}


def _has_device() -> bool:
    with suppress(OSError):
        return bool(ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1").cuInit(0) == 0)
    return False


def _query_nvidia_smi(fields: str) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    if visible:
        command.append(f"--id={visible}")
    with suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(command, capture_output=True, text=True, timeout=10, check=True).stdout.splitlines()
    return []
