"""The catalogue of suggested models. Where a repo's own file listing differs from it, the listing wins."""

from collections.abc import Mapping
from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class CatalogueBuild:
    """One build of a catalogue model: its path in the repo, and its size (0 if unknown)."""

    path: str
    gigabytes: float = 0

    @property
    def is_checkpoint(self) -> bool:
        return self.path.endswith(".safetensors")


@dataclass(frozen=True)
class CatalogueModel:
    """A model in the catalogue. `builds` is keyed by provider, with "gpu" for any GPU that has no build of its own."""

    repo: str
    about: str
    licence: str
    builds: Mapping[str, CatalogueBuild]

    def build_for(self, provider: str) -> CatalogueBuild:
        return self.builds.get(provider) or self.builds.get("gpu") or self.builds["cpu"]


def _checkpoint(repo: str, about: str, gigabytes: float) -> CatalogueModel:
    """Lists a checkpoint to be converted. Its repo's ONNX files lack fused attention and onnxruntime-genai's layout."""
    return CatalogueModel(repo, about, "Apache-2.0", {"cpu": CatalogueBuild("model.safetensors", gigabytes)})


def _phi(name: str, about: str, **builds: CatalogueBuild) -> CatalogueModel:
    return CatalogueModel(f"microsoft/{name}", about, "MIT", builds)


def _qwen_3(size: str, cpu: float, cuda: float, webgpu: float) -> CatalogueModel:
    builds = {
        "cpu": CatalogueBuild("onnxruntime/cpu_and_mobile/cpu-int4-kld-block-128", cpu),
        "cuda": CatalogueBuild("onnxruntime/cuda/cuda-int4-kld-block-128", cuda),
        "webgpu": CatalogueBuild("onnxruntime/webgpu/webgpu-int4-kld-block-32", webgpu),
    }
    return CatalogueModel(f"onnx-community/Qwen3-{size}-ONNX", f"Text; {size}, reasoning", "Apache-2.0", builds)


def _transformers_js(
    repo: str, about: str, graph: str, gigabytes: float = 0, licence: str = "Apache-2.0"
) -> CatalogueModel:
    """Lists a model whose repo is in the layout of transformers.js."""
    return CatalogueModel(repo, about, licence, {"cpu": CatalogueBuild(f"onnx/{graph}_q4.onnx", gigabytes)})


_MODEL, _DECODER = "model", "decoder_model_merged"
_CPU = "cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4"
_GPU = "gpu/gpu-int4-rtn-block-32"
_PHI_3_MINI = (
    ("cpu", CatalogueBuild(_CPU, 2.7)),
    ("dml", CatalogueBuild("directml/directml-int4-awq-block-128", 2.1)),
    ("gpu", CatalogueBuild("cuda/cuda-int4-rtn-block-32", 2.3)),
)
SMALL_MODELS = (
    _checkpoint(DEFAULT_MODEL, "Text; quick on any CPU", 0.7),
    _checkpoint("HuggingFaceTB/SmolLM2-135M-Instruct", "Text; the smallest", 0.3),
    _checkpoint(DEFAULT_VISION_MODEL, "Text and pictures; small", 0.5),
)
CATALOGUE = (
    *SMALL_MODELS,
    _checkpoint("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Text; the best of the SmolLM2 line", 3.4),
    _phi("Phi-3-mini-4k-instruct-onnx", "Text; 3.8B, 4k context", **dict(_PHI_3_MINI)),
    _phi("Phi-3-mini-128k-instruct-onnx", "Text; 3.8B, 128k context", **dict(_PHI_3_MINI)),
    _phi(
        "Phi-3.5-mini-instruct-onnx",
        "Text; 3.8B, 128k context",
        cpu=CatalogueBuild("cpu_and_mobile/cpu-int4-awq-block-128-acc-level-4", 2.8),
        gpu=CatalogueBuild("gpu/gpu-int4-awq-block-128", 2.3),
    ),
    _phi(
        "Phi-4-mini-instruct-onnx",
        "Text; 3.8B, 128k context",
        cpu=CatalogueBuild(_CPU, 4.9),
        gpu=CatalogueBuild(_GPU, 3.4),
    ),
    _phi(
        "Phi-3-vision-128k-instruct-onnx",
        "Text and pictures; 4.2B",
        cpu=CatalogueBuild(_CPU, 3.2),
        gpu=CatalogueBuild(_GPU, 2.6),
    ),
    _phi(
        "Phi-3.5-vision-instruct-onnx",
        "Text and pictures; 4.2B",
        cpu=CatalogueBuild(_CPU, 3.2),
        gpu=CatalogueBuild(_GPU, 2.6),
    ),
    _qwen_3("0.6B", 0.5, 0.5, 0.6),
    _qwen_3("1.7B", 1.4, 1.4, 1.5),
    _qwen_3("4B", 2.9, 2.8, 3.1),
    *(
        _transformers_js(f"onnx-community/Qwen3.5-{size}-ONNX", f"Text and pictures; {size}", _DECODER, gigabytes)
        for size, gigabytes in (("0.8B", 0.7), ("2B", 1.8), ("4B", 3.3))
    ),
    _transformers_js("onnx-community/Qwen3-VL-2B-Instruct-ONNX", "Text and pictures; 2B", _DECODER),
    _transformers_js(
        "onnx-community/Qwen2.5-VL-3B-Instruct-ONNX", "Text and pictures; 3B", _DECODER, 2.9, "Qwen Research"
    ),
    _transformers_js("LiquidAI/LFM2.5-350M-ONNX", "Text; made for CPUs", _MODEL, 0.3, "LFM Open"),
    _transformers_js("LiquidAI/LFM2.5-1.2B-Instruct-ONNX", "Text; made for CPUs", _MODEL, 0.9, "LFM Open"),
    _transformers_js("onnx-community/granite-4.0-h-1b-ONNX", "Text; a Mamba hybrid", _MODEL),
    _transformers_js("onnx-community/gemma-3-270m-it-ONNX", "Text; very small", _MODEL, 0.3, "Gemma terms"),
    _transformers_js("onnx-community/gemma-3-1b-it-ONNX", "Text; 1B", _MODEL, licence="Gemma terms"),
    CatalogueModel(
        "onnxruntime/Gemma-3-ONNX",
        "Text and pictures; 4B",
        "Gemma terms",
        {"cpu": CatalogueBuild(f"gemma-3-4b-it/{_CPU}", 6.1)},
    ),
    _transformers_js("onnx-community/gemma-4-E2B-it-ONNX", "Text only in this app; effectively 2B", _DECODER, 3.6),
    _transformers_js("mistralai/Ministral-3-3B-Instruct-2512-ONNX", "Text only in this app; 3B", _DECODER),
    CatalogueModel(
        "onnxruntime/gpt-oss-20b-onnx", "Text; 21B, reasoning", "Apache-2.0", {"cpu": CatalogueBuild(_CPU, 13)}
    ),
)


def catalogue_path(repo: str, provider: str) -> str | None:
    """Returns the path of the catalogue's build of `repo` for `provider`, or None if the repo is not listed."""
    return next((item.build_for(provider).path for item in CATALOGUE if item.repo.lower() == repo.lower()), None)
