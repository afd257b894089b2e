"""The providers of hardware vendors, such as OpenVINO and QNN."""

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
        on_linux = ", or --runtime openvino on Linux" if name == "openvino" else ""
        self.how_to_install = f"It needs its vendor's hardware, and run.py --runtime windowsml{on_linux}."

    def why_unavailable(self) -> str | None:
        if (reason := super().why_unavailable()) and windows_ml.catalogue().get(self.name) is False:
            return f"Download it under Expert settings on the Models tab, or with doctor --download {self.name}."
        return reason

    def _libraries(self) -> Iterator[tuple[str, str]]:
        yield from super()._libraries()
        yield from windows_ml.installed_library(self.name)
