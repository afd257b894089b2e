"""The execution providers, and how one is chosen for a model."""

from collections.abc import Sequence

from engine.core.errors import InputError
from engine.core.requests.load_options import PROVIDER_TITLES, VENDOR_TITLES
from engine.families.graph import GraphFacts
from engine.runtime.providers import windows_ml
from engine.runtime.providers.base import Provider
from engine.runtime.providers.cuda import Cuda
from engine.runtime.providers.directml import DirectMl
from engine.runtime.providers.vendor import VendorPlugin
from engine.runtime.providers.webgpu import WebGpu
from engine.sources.description import ModelFolder

CPU = Provider()
# In order of preference.
GPUS = (Cuda(), DirectMl(), WebGpu())
# These run only when they are asked for by name.
VENDORS = tuple(map(VendorPlugin, VENDOR_TITLES))


def provider_named(name: str, *, allow_unavailable: bool = False) -> Provider:
    """Returns the execution provider `name`. Raises InputError if it cannot run here, unless `allow_unavailable`."""
    provider = next(provider for provider in (CPU, *GPUS, *VENDORS) if provider.name == name)
    if not allow_unavailable and (reason := provider.why_unavailable()):
        raise InputError(f"{PROVIDER_TITLES[name]} is not available here. {reason} Or choose provider cpu.")
    return provider


def present_gpus() -> list[Provider]:
    return [gpu for gpu in GPUS if gpu.why_unavailable() is None]


def offered_vendors() -> dict[str, bool]:
    """Maps each vendor's provider that can run here to True, and each that Windows ML could download to False."""
    missing = {name: False for name, is_here in windows_ml.catalogue().items() if not is_here and name in VENDOR_TITLES}
    return missing | {vendor.name: True for vendor in VENDORS if vendor.why_unavailable() is None}


def choose_provider(wanted: str, folder: ModelFolder, decoder: GraphFacts, gpus: Sequence[Provider]) -> Provider:
    """Returns the execution provider `wanted`. "auto" picks a GPU for a model built for one, and else the CPU."""
    if wanted == "auto":
        # A published GPU build may name no provider in its config, so float16 inputs also count as a GPU build.
        named = folder.decoder.settings.provider_options.keys()
        is_gpu_build = decoder.is_half or any(gpu.name in named for gpu in GPUS)
        return next((gpu for gpu in gpus if is_gpu_build and not gpu.why_incompatible(decoder)), CPU)
    provider = provider_named(wanted)
    require_compatible(provider, folder, decoder)
    return provider


def require_compatible(provider: Provider, folder: ModelFolder, decoder: GraphFacts) -> None:
    """Raises InputError if the execution provider cannot run this ONNX export of the model correctly."""
    if reason := provider.why_incompatible(decoder):
        title = PROVIDER_TITLES[provider.name]
        raise InputError(
            f"{folder.name} is not built for {title}: {reason}. Get its {title.lower()} or gpu variant, "
            f"or convert the original with --provider {provider.name}, or run this build on the CPU."
        )
