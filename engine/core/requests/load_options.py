"""The options for loading a model, and the names of the ONNX Runtime execution providers and weight precisions."""

from collections.abc import Callable
from dataclasses import dataclass
from types import MappingProxyType

from engine.core.errors import InputError
from engine.core.parsing.typed_values import quote

# The hardware vendors' providers, which one class serves.
VENDOR_TITLES = MappingProxyType(
    {
        "openvino": "OpenVINO",
        "qnn": "QNN",
        "vitisai": "Vitis AI",
        "migraphx": "MIGraphX",
        "nvtensorrtrtx": "TensorRT-RTX",
    }
)
PROVIDER_TITLES = MappingProxyType(
    {"cpu": "CPU", "dml": "DirectML", "cuda": "CUDA", "webgpu": "WebGPU"} | VENDOR_TITLES
)
PROVIDERS = ("auto", *PROVIDER_TITLES)
PRECISIONS = ("int8", "int4", "fp32", "fp16")
MAX_THREADS = 1024


@dataclass(frozen=True)
class LoadOptions:
    """Which model to load (a folder or Hugging Face id) and how. A None field uses the model's config or a default."""

    model: str
    provider: str = "auto"
    threads: int | None = None
    arena: bool | None = None
    precision: str = "auto"
    fallback: bool = True
    metacommands: bool = True
    memory_limit: int | None = None
    check_memory: bool = True
    capture: bool = True
    quick_turns: bool = False

    def __post_init__(self) -> None:
        if self.provider not in PROVIDERS:
            raise InputError(f"There is no provider {quote(self.provider)}. Use one of {', '.join(PROVIDERS)}.")
        if self.precision not in ("auto", *PRECISIONS):
            raise InputError(f"There is no precision {quote(self.precision)}. Use one of {', '.join(PRECISIONS)}.")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"threads is {self.threads}. Use 1 to {MAX_THREADS}, or leave it out for one per core.")


def provider_name(spelling: str) -> str:
    """Returns our name for a provider as onnxruntime or a config spells it, such as "dml" for DmlExecutionProvider."""
    return spelling.lower().removesuffix("executionprovider")


def build_provider(provider: str) -> str:
    """Returns whose build of a model `provider` runs. A vendor's gets the CPU's, which runs any node that it leaves."""
    return "cpu" if provider in VENDOR_TITLES else provider


def read_optional(label: str, value: object, read: Callable[[object], int]) -> int | None:
    """Returns `read(value)`, or None if `value` is None or blank. `label` names the setting in the error message."""
    try:
        return None if value is None or not str(value).strip() else read(value)
    except ValueError as expected:
        raise InputError(f"{label} must be {expected}, not {quote(value)}. Correct it, or leave it empty.") from None
