"""The WebGPU provider, which runs models on any GPU with Vulkan, Direct3D 12 or Metal through a plug-in."""

from typing import Any

from engine.runtime.providers.plugin import Plugin
from engine.sources.session_options import SessionSettings


class WebGpu(Plugin):
    """Unlike a vendor's provider, it keeps the KV cache on the GPU and never comes from Windows ML."""

    how_to_install = "WebGPU needs onnxruntime-ep-webgpu (run.py --runtime webgpu), and a GPU with its driver."

    def __init__(self) -> None:
        super().__init__("webgpu")

    def why_unavailable(self) -> str | None:
        if (reason := super().why_unavailable()) and any(self._libraries()):
            return "Its plug-in is installed, but has found no GPU that it can use. Update the GPU's driver."
        return reason

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        # The config's options are for onnxruntime-genai's own graph capture and buffers.
        return super().configure(options, SessionSettings(), metacommands)
