from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from engine.core.errors import DeviceError
from engine.core.notices import Notice
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.families.graph import GraphFacts
from engine.sources.session_options import SessionSettings


class Provider:
    """An onnxruntime execution provider. This class is the CPU provider, and each GPU provider is a subclass."""

    # The value of --provider.
    name = "cpu"
    runtime_name = "CPUExecutionProvider"
    how_to_install = ""
    fixed_cache = False
    # Whether inputs and the KV cache stay in system memory, although the provider is not the CPU's.
    uses_host_memory = False
    # The session config key that turns graph capture on, or "" if we do not use graph capture with this provider.
    capture_config_key = ""
    # How many bytes the provider's allocator may take for each byte of KV cache.
    cache_overhead = 1
    # How much of the device's own memory the provider takes before any weights are loaded.
    context_bytes = 0
    growth_step = 256

    @property
    def is_gpu(self) -> bool:
        """Whether this is any provider but the CPU's, so that it gets the self-check and the fallback."""
        return self.name != "cpu"

    @property
    def device(self) -> str:
        """onnxruntime's name for the type of device that has the KV cache."""
        return "cpu" if self.uses_host_memory else self.name

    def why_unavailable(self) -> str | None:
        """Returns why this computer cannot use the provider (no package, or no device) and what to do, or None."""
        return None if self.runtime_name in ort.get_available_providers() else self.how_to_install

    def why_incompatible(self, decoder: GraphFacts) -> str | None:
        """Returns why the provider would run the decoder wrongly or not at all, or None if it runs correctly."""
        return None

    def unusable(self, reason: str) -> DeviceError:
        """Returns the error for a failure that no other settings can mend. `reason` follows the provider's title."""
        error = DeviceError(f"{PROVIDER_TITLES[self.name]} {reason}.")
        error.worth_retrying = False
        return error

    def configure(self, options: Any, settings: SessionSettings, metacommands: bool) -> list[Any] | None:
        """Adjusts onnxruntime's SessionOptions, and returns the `providers` argument for its InferenceSession."""
        return [self.runtime_name]

    def place(self, array: NDArray[Any]) -> Any:
        """Returns the array as an OrtValue on the device. On the CPU, the OrtValue shares the array's memory."""
        return ort.OrtValue.ortvalue_from_numpy(array, self.device, 0)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype.type, self.device, 0)

    def own_memory(self) -> int | None:
        """Returns how many bytes of dedicated memory a model may use, or None if the device uses system memory."""
        return None

    def adapters(self) -> list[str]:
        return []

    def facts(self) -> Mapping[str, str]:
        """Returns device details by label, for the `doctor` command. Call it after an onnxruntime session exists."""
        return {}

    def notices(self) -> list[Notice]:
        """Returns warnings about the device, which the user sees when a model is loaded."""
        return []
