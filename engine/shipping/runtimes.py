"""Chooses the packages of onnxruntime-genai that an export is pinned to."""

from dataclasses import dataclass

from engine.core.errors import InputError
from engine.core.requests.load_options import PROVIDER_TITLES, VENDOR_TITLES
from engine.core.requests.origin import versions
from engine.runtime.parity import RUNTIME_PACKAGES

NEWEST = "0.18.0"
# Later versions of the DirectML package need an onnxruntime-directml that was never published.
LAST_FOR_DIRECTML = "0.13.1"
# The newest onnxruntime-genai that each onnxruntime can run, from that version on.
_BY_ONNXRUNTIME = {(1, 31): NEWEST, (1, 30): "0.17.1", (1, 28): "0.15.2", (1, 26): "0.14.1", (0, 0): LAST_FOR_DIRECTML}
_NUGET = "Microsoft.ML.OnnxRuntimeGenAI"
_NUGET_WEBGPU = {"Microsoft.ML.OnnxRuntime.EP.WebGpu": "0.4.0"}
# onnxruntime-genai-winml cannot be imported without a package `onnxruntime`, yet names none. It was built with this.
_WINDOWS_ML = "onnxruntime-windowsml==1.24.6.*"
# onnxruntime-genai-cuda does not bring CUDA's own libraries. This version is for the same CUDA as it is.
_WITH_CUDA = "onnxruntime-gpu[cuda,cudnn]==1.32.*"


@dataclass(frozen=True)
class GenaiRuntime:
    """One version of onnxruntime-genai for one provider. `companions` are the pip requirements that go with it."""

    provider: str
    version: str
    pip_name: str
    nuget_name: str
    companions: tuple[str, ...] = ()
    onnxruntime: str = ""  # The version that gave the playground's replies, if the export can be pinned to it.
    is_windows_ml: bool = False

    @property
    def requirements(self) -> tuple[str, ...]:
        return (f"{self.pip_name}=={self.version}", *self.companions)

    @property
    def pip_arguments(self) -> str:
        """The requirements for a command line, in which a shell would read brackets as a pattern."""
        return " ".join(f'"{one}"' if "[" in one else one for one in self.requirements)

    @property
    def nuget_packages(self) -> dict[str, str]:
        """The C# project's packages, with their versions."""
        is_exact = self.onnxruntime.replace(".", "").isdecimal()
        onnxruntime = {"Microsoft.ML.OnnxRuntime": self.onnxruntime} if is_exact else {}
        return {self.nuget_name: self.version} | onnxruntime | (_NUGET_WEBGPU if self.provider == "webgpu" else {})

    @property
    def title(self) -> str:
        return f"{self.pip_name} {self.version}"

    @property
    def place(self) -> str:
        """Says where a model runs, as in "DirectML, through Windows ML"."""
        return PROVIDER_TITLES[self.provider] + (", through Windows ML" if self.is_windows_ml else "")

    def is_at_least(self, major: int, minor: int) -> bool:
        return _release(self.version) >= (major, minor)


def runtime_for(provider: str, *, windows_ml: bool = False) -> GenaiRuntime:
    """Returns the packages for `provider`. For the CPU they run our own version of onnxruntime, and so its kernels."""
    if provider in VENDOR_TITLES:
        raise InputError(
            f"A program cannot be exported for {PROVIDER_TITLES[provider]}, since onnxruntime-genai runs that provider "
            "with builds of its own. Open the model on the CPU or a GPU, and score it there."
        )
    if windows_ml:
        if provider not in ("cpu", "dml"):
            raise InputError(f"Windows ML runs on the CPU or DirectML, not on {PROVIDER_TITLES[provider]}. Choose one.")
        return GenaiRuntime(
            provider, NEWEST, "onnxruntime-genai-winml", f"{_NUGET}.WinML", (_WINDOWS_ML,), is_windows_ml=True
        )
    if provider == "dml":
        return GenaiRuntime(provider, LAST_FOR_DIRECTML, "onnxruntime-genai-directml", f"{_NUGET}.DirectML")
    if provider == "cuda":
        return GenaiRuntime(provider, NEWEST, "onnxruntime-genai-cuda", f"{_NUGET}.Cuda", (_WITH_CUDA,))
    if provider == "webgpu":
        return GenaiRuntime(provider, NEWEST, "onnxruntime-genai", _NUGET, ("onnxruntime-ep-webgpu",))
    package, ours = next(iter(versions(*RUNTIME_PACKAGES).items()))
    release = _release(ours)
    version = next(genai for floor, genai in _BY_ONNXRUNTIME.items() if release >= floor)
    # Windows ML's builds have versions of their own.
    pinned = "{}.{}.*".format(*release) if package == "onnxruntime-windowsml" else ours
    return GenaiRuntime(provider, version, "onnxruntime-genai", _NUGET, (f"onnxruntime=={pinned}",), pinned)


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")[:2]))
