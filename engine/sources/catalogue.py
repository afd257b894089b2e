"""The catalogue of suggested models. Where a repo's own file listing differs from it, the listing wins."""

from collections.abc import Mapping
from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class CatalogueBuild:
    path: str  # Within the repo.
    gigabytes: float = 0  # 0 if the size is unknown.

    @property
    def is_checkpoint(self) -> bool:
        return self.path.endswith(".safetensors")


@dataclass(frozen=True)
class CatalogueModel:
    """A suggested model. `builds` has its version for each execution provider, with "gpu" as the default for GPUs."""

    repo: str
    about: str
    licence: str
    builds: Mapping[str, CatalogueBuild]

    def build_for(self, provider: str) -> CatalogueBuild:
        return self.builds.get(provider) or self.builds.get("gpu") or self.builds["cpu"]


def _one_build(repo: str, about: str, path: str, gigabytes: float = 0, licence: str = "Apache-2.0") -> CatalogueModel:
    return CatalogueModel(repo, about, licence, {"cpu": CatalogueBuild(path, gigabytes)})


def _phi(name: str, about: str, builds: Mapping[str, CatalogueBuild]) -> CatalogueModel:
    return CatalogueModel(f"microsoft/{name}", about, "MIT", builds)


def _qwen_3(size: str, cpu: float, cuda: float, webgpu: float) -> CatalogueModel:
    builds = {
        "cpu": CatalogueBuild("onnxruntime/cpu_and_mobile/cpu-int4-kld-block-128", cpu),
        "cuda": CatalogueBuild("onnxruntime/cuda/cuda-int4-kld-block-128", cuda),
        "webgpu": CatalogueBuild("onnxruntime/webgpu/webgpu-int4-kld-block-32", webgpu),
    }
    return CatalogueModel(f"onnx-community/Qwen3-{size}-ONNX", f"Text; {size}, reasoning", "Apache-2.0", builds)


# These models are converted, since the ONNX files in their repos lack fused attention and onnxruntime-genai's layout.
_CHECKPOINT = "model.safetensors"
# The graphs of repos in the layout of transformers.js.
_MODEL, _DECODER = "onnx/model_q4.onnx", "onnx/decoder_model_merged_q4.onnx"
_CPU = "cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4"
_GPU = "gpu/gpu-int4-rtn-block-32"
_PHI_3_MINI = {
    "cpu": CatalogueBuild(_CPU, 2.7),
    "dml": CatalogueBuild("directml/directml-int4-awq-block-128", 2.1),
    "gpu": CatalogueBuild("cuda/cuda-int4-rtn-block-32", 2.3),
}
_PHI_3_5_MINI = {
    "cpu": CatalogueBuild("cpu_and_mobile/cpu-int4-awq-block-128-acc-level-4", 2.8),
    "gpu": CatalogueBuild("gpu/gpu-int4-awq-block-128", 2.3),
}
_PHI_4_MINI = {"cpu": CatalogueBuild(_CPU, 4.9), "gpu": CatalogueBuild(_GPU, 3.4)}
_PHI_VISION = {"cpu": CatalogueBuild(_CPU, 3.2), "gpu": CatalogueBuild(_GPU, 2.6)}
SMALL_MODELS = (
    _one_build(DEFAULT_MODEL, "Text; quick on any CPU", _CHECKPOINT, 0.7),
    _one_build("HuggingFaceTB/SmolLM2-135M-Instruct", "Text; the smallest", _CHECKPOINT, 0.3),
    _one_build(DEFAULT_VISION_MODEL, "Text and pictures; small", _CHECKPOINT, 0.5),
)
CATALOGUE = (
    *SMALL_MODELS,
    _one_build("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Text; the best of the SmolLM2 line", _CHECKPOINT, 3.4),
    _phi("Phi-3-mini-4k-instruct-onnx", "Text; 3.8B, 4k context", _PHI_3_MINI),
    _phi("Phi-3-mini-128k-instruct-onnx", "Text; 3.8B, 128k context", _PHI_3_MINI),
    _phi("Phi-3.5-mini-instruct-onnx", "Text; 3.8B, 128k context", _PHI_3_5_MINI),
    _phi("Phi-4-mini-instruct-onnx", "Text; 3.8B, 128k context", _PHI_4_MINI),
    _phi("Phi-3-vision-128k-instruct-onnx", "Text and pictures; 4.2B", _PHI_VISION),
    _phi("Phi-3.5-vision-instruct-onnx", "Text and pictures; 4.2B", _PHI_VISION),
    _qwen_3("0.6B", 0.5, 0.5, 0.6),
    _qwen_3("1.7B", 1.4, 1.4, 1.5),
    _qwen_3("4B", 2.9, 2.8, 3.1),
    _one_build("onnx-community/Qwen3.5-0.8B-ONNX", "Text and pictures; 0.8B", _DECODER, 0.7),
    _one_build("onnx-community/Qwen3.5-2B-ONNX", "Text and pictures; 2B", _DECODER, 1.8),
    _one_build("onnx-community/Qwen3.5-4B-ONNX", "Text and pictures; 4B", _DECODER, 3.3),
    _one_build("onnx-community/Qwen3-VL-2B-Instruct-ONNX", "Text and pictures; 2B", _DECODER),
    _one_build("onnx-community/Qwen2.5-VL-3B-Instruct-ONNX", "Text and pictures; 3B", _DECODER, 2.9, "Qwen Research"),
    _one_build("LiquidAI/LFM2.5-350M-ONNX", "Text; made for CPUs", _MODEL, 0.3, "LFM Open"),
    _one_build("LiquidAI/LFM2.5-1.2B-Instruct-ONNX", "Text; made for CPUs", _MODEL, 0.9, "LFM Open"),
    _one_build("onnx-community/granite-4.0-h-1b-ONNX", "Text; a Mamba hybrid", _MODEL),
    _one_build("onnx-community/gemma-3-270m-it-ONNX", "Text; very small", _MODEL, 0.3, "Gemma terms"),
    _one_build("onnx-community/gemma-3-1b-it-ONNX", "Text; 1B", _MODEL, licence="Gemma terms"),
    _one_build("onnxruntime/Gemma-3-ONNX", "Text and pictures; 4B", f"gemma-3-4b-it/{_CPU}", 6.1, "Gemma terms"),
    _one_build("onnx-community/gemma-4-E2B-it-ONNX", "Text only in this app; effectively 2B", _DECODER, 3.6),
    _one_build("mistralai/Ministral-3-3B-Instruct-2512-ONNX", "Text only in this app; 3B", _DECODER),
    _one_build("onnxruntime/gpt-oss-20b-onnx", "Text; 21B, reasoning", _CPU, 13),
)


def catalogue_path(repo: str, provider: str) -> str | None:
    """Returns the path in the Hub `repo` of the version suggested for `provider`, or None if the repo is not listed."""
    return next((item.build_for(provider).path for item in CATALOGUE if item.repo.lower() == repo.lower()), None)
