"""Providers that are plugged into onnxruntime: those of hardware vendors, such as OpenVINO, and WebGPU."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import onnxruntime as ort

from engine.core.requests.load_options import provider_name
from engine.runtime.providers.base import Provider
from engine.sources.session_options import SessionSettings

# The kinds of device, best first. An NPU comes last, since it seldom takes a graph whose shapes change.
_DEVICE_TYPES = ("GPU", "CPU", "NPU")


class Plugin(Provider):
    """A provider that is built into onnxruntime, or whose library comes from a Python package."""

    def __init__(self, name: str) -> None:
        self.name, self.runtime_name, self._adapter = name, f"{name}ExecutionProvider", ""

    def why_unavailable(self) -> str | None:
        return None if self._built_in() or self._devices() else self.how_to_install

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        configured = settings.safe_provider_options(self.name)
        if built_in := self._built_in():
            return [(built_in, configured)]
        # onnxruntime-genai's configs choose a device by this option. A plug-in is given the device itself instead.
        wanted = configured.pop("device_type", "").upper().partition(".")[0]
        devices = [one for one in self._devices() if wanted not in _DEVICE_TYPES or one.device.type.name == wanted]
        if not devices:
            raise self.unusable(f"has found no {wanted}, which the config asks for")
        options.add_provider_for_devices(devices[:1], configured)
        self._adapter = _describe(devices[0])
        return None  # A list of providers would override the device added above.

    def adapters(self) -> list[str]:
        return list(map(_describe, self._devices()))

    def facts(self) -> Mapping[str, str]:
        return {"Adapter": self._adapter} if self._adapter else {}

    def _built_in(self) -> str:
        """Returns onnxruntime's name for the provider if it is compiled in, as in onnxruntime-openvino."""
        names = [] if any(self._libraries()) else ort.get_available_providers()
        return next((name for name in names if provider_name(name) == self.name), "")

    def _devices(self) -> list[Any]:
        def registered() -> list[Any]:
            found = [one for one in ort.get_ep_devices() if provider_name(one.ep_name) == self.name]
            return sorted(found, key=lambda one: _DEVICE_TYPES.index(one.device.type.name))

        for runtime_name, path in () if registered() else self._libraries():
            with suppress(Exception):  # It does not suit this onnxruntime, or is registered but has found no device.
                ort.register_execution_provider_library(runtime_name, path)
        return registered()

    def _libraries(self) -> Iterator[tuple[str, str]]:
        """Yields the name and the path of each library of this provider that is installed."""
        for module in (f"onnxruntime_ep_{self.name}", f"onnxruntime_{self.name}"):
            with suppress(ImportError, OSError):
                package = importlib.import_module(module)
                yield package.get_ep_name(), package.get_library_path()


def _describe(found: Any) -> str:
    device = found.device
    name = device.metadata.get("Description") or device.vendor or f"PCI {device.vendor_id:04x}:{device.device_id:04x}"
    return f"{name} ({device.type.name})"
