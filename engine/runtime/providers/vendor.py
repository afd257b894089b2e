"""The providers of hardware vendors, such as OpenVINO and QNN."""

import sys
from collections.abc import Iterator

from engine.runtime.providers import windows_ml
from engine.runtime.providers.plugin import Plugin


class VendorPlugin(Plugin):
    """A vendor's provider, whose library may also come from Windows ML.

    Inputs and the KV cache stay in system memory, and the nodes that the provider does not take run on the CPU.
    """

    uses_host_memory = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        if sys.platform == "win32":
            library = "run.py --runtime windowsml, or its vendor's plug-in package"
        elif sys.platform == "linux" and name == "openvino":
            library = "run.py --runtime openvino"
        else:
            library = "its vendor's plug-in package for onnxruntime"
        self.how_to_install = f"It needs {library}, and hardware that it supports."

    def why_unavailable(self) -> str | None:
        if (reason := super().why_unavailable()) and windows_ml.catalogue().get(self.name) is False:
            return f"Download it under Expert settings on the Models tab, or with doctor --download {self.name}."
        return reason

    def _libraries(self) -> Iterator[tuple[str, str]]:
        yield from super()._libraries()
        yield from windows_ml.installed_library(self.name)
