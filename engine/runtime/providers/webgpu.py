"""The WebGPU provider, which runs models on any GPU with Vulkan, Direct3D 12 or Metal through a plug-in."""

from collections.abc import Mapping
from typing import Any

import onnxruntime as ort

from engine.runtime.providers.base import Provider
from engine.sources.session_options import SessionSettings


class WebGpu(Provider):
    name = "webgpu"
    runtime_name = "WebGpuExecutionProvider"
    how_to_install = "WebGPU needs onnxruntime-ep-webgpu (run.py --runtime webgpu), and a GPU with its driver."

    def why_unavailable(self) -> str | None:
        return None if self._devices() else self.how_to_install

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        options.add_provider_for_devices(self._devices()[:1], {})
        return None  # A list of providers would override the device added above.

    def adapters(self) -> list[str]:
        return [
            f"{found.device.metadata.get('Description') or found.device.vendor} ({found.device.type.name})"
            for found in self._devices()
        ]

    def facts(self) -> Mapping[str, str]:
        return {"Adapter": self.adapters()[0]}

    def _devices(self) -> list[Any]:
        def registered() -> list[Any]:
            return [found for found in ort.get_ep_devices() if found.ep_name == self.runtime_name]

        try:
            import onnxruntime_ep_webgpu

            if not registered():
                ort.register_execution_provider_library(self.name, onnxruntime_ep_webgpu.get_library_path())
        except Exception:  # The plug-in is not installed, or is already registered but found no device.
            return []
        return registered()
