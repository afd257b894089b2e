"""The execution providers, and the choice between them."""

from collections.abc import Sequence

from engine.core.errors import InputError
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.families.graph import GraphFacts
from engine.runtime.providers.base import Provider
from engine.runtime.providers.cuda import Cuda
from engine.runtime.providers.directml import DirectMl
from engine.runtime.providers.webgpu import WebGpu
from engine.sources.description import ModelFolder

CPU = Provider()
# Best first.
GPUS = (Cuda(), DirectMl(), WebGpu())


def provider_named(name: str, *, anywhere: bool = False) -> Provider:
    provider = next(provider for provider in (CPU, *GPUS) if provider.name == name)
    if not anywhere and (reason := provider.why_absent()):
        raise InputError(f"{PROVIDER_TITLES[name]} is not available here. {reason} Or choose cpu.")
    return provider


def present_gpus() -> list[Provider]:
    return [gpu for gpu in GPUS if gpu.is_present()]


def choose_provider(wanted: str, folder: ModelFolder, decoder: GraphFacts, gpus: Sequence[Provider]) -> Provider:
    if wanted == "auto":
        # A published GPU folder may name no provider at all, and then float16 is the sign.
        named = folder.decoder.settings.provider_options.keys()
        is_gpu_build = decoder.is_half or any(gpu.name in named for gpu in GPUS)
        return next((gpu for gpu in gpus if is_gpu_build and not gpu.obstacle(decoder)), CPU)
    provider = provider_named(wanted)
    require_fit(provider, folder, decoder)
    return provider


def require_fit(provider: Provider, folder: ModelFolder, decoder: GraphFacts) -> None:
    if obstacle := provider.obstacle(decoder):
        title = PROVIDER_TITLES[provider.name]
        raise InputError(
            f"{folder.name} is not built for {title}: {obstacle}. Get its {title.lower()} or gpu variant, "
            f"or convert the original with --provider {provider.name}, or run this one on cpu."
        )
