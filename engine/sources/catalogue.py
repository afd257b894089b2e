"""Models that are known by name. Where a repo's own listing differs from this, the listing counts."""

from collections.abc import Mapping
from dataclasses import dataclass

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


@dataclass(frozen=True)
class CatalogueBuild:
    """`gigabytes` is 0 where the size is not known."""

    path: str
    gigabytes: float = 0

    @property
    def is_checkpoint(self) -> bool:
        return self.path.endswith(".safetensors")


@dataclass(frozen=True)
class CatalogueModel:
    """`builds` is by provider, with "gpu" for any GPU that has no build of its own."""

    repo: str
    about: str
    licence: str
    builds: Mapping[str, CatalogueBuild]

    def build_for(self, provider: str) -> CatalogueBuild:
        return self.builds.get(provider) or self.builds.get("gpu") or self.builds["cpu"]


def _converted(repo: str, about: str, gigabytes: float) -> CatalogueModel:
    """These repos hold ONNX files too, but not with fused attention or in a layout that onnxruntime-genai reads."""
    return CatalogueModel(repo, about, "Apache-2.0", {"cpu": CatalogueBuild("model.safetensors", gigabytes)})


def _phi(name: str, about: str, **builds: CatalogueBuild) -> CatalogueModel:
    return CatalogueModel(f"microsoft/{name}", about, "MIT", builds)


def _qwen_3(size: str, cpu: float, cuda: float, webgpu: float) -> CatalogueModel:
    builds = {
        "cpu": CatalogueBuild("onnxruntime/cpu_and_mobile/cpu-int4-kld-block-128", cpu),
        "cuda": CatalogueBuild("onnxruntime/cuda/cuda-int4-kld-block-128", cuda),
        "webgpu": CatalogueBuild("onnxruntime/webgpu/webgpu-int4-kld-block-32", webgpu),
    }
    return CatalogueModel(f"onnx-community/Qwen3-{size}-ONNX", f"Text; {size}, thinks first", "Apache-2.0", builds)


def _for_browsers(
    repo: str, about: str, graph: str, gigabytes: float = 0, licence: str = "Apache-2.0"
) -> CatalogueModel:
    """In the layout of transformers.js."""
    return CatalogueModel(repo, about, licence, {"cpu": CatalogueBuild(f"onnx/{graph}_q4.onnx", gigabytes)})


_TEXT, _PARTS = "model", "decoder_model_merged"
_CPU = "cpu_and_mobile/cpu-int4-rtn-block-32-acc-level-4"
_GPU = "gpu/gpu-int4-rtn-block-32"
_PHI_3_MINI = (
    ("cpu", CatalogueBuild(_CPU, 2.7)),
    ("dml", CatalogueBuild("directml/directml-int4-awq-block-128", 2.1)),
    ("gpu", CatalogueBuild("cuda/cuda-int4-rtn-block-32", 2.3)),
)
SMALL_MODELS = (
    _converted(DEFAULT_MODEL, "Text; quick on any CPU", 0.7),
    _converted("HuggingFaceTB/SmolLM2-135M-Instruct", "Text; the smallest", 0.3),
    _converted(DEFAULT_VISION_MODEL, "Text and pictures; small", 0.5),
)
CATALOGUE = (
    *SMALL_MODELS,
    _converted("HuggingFaceTB/SmolLM2-1.7B-Instruct", "Text; the best of the SmolLM2 line", 3.4),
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
        _for_browsers(f"onnx-community/Qwen3.5-{size}-ONNX", f"Text and pictures; {size}", _PARTS, gigabytes)
        for size, gigabytes in (("0.8B", 0.7), ("2B", 1.8), ("4B", 3.3))
    ),
    _for_browsers("onnx-community/Qwen3-VL-2B-Instruct-ONNX", "Text and pictures; 2B", _PARTS),
    _for_browsers("onnx-community/Qwen2.5-VL-3B-Instruct-ONNX", "Text and pictures; 3B", _PARTS, 2.9, "Qwen Research"),
    _for_browsers("LiquidAI/LFM2.5-350M-ONNX", "Text; made for CPUs", _TEXT, 0.3, "LFM Open"),
    _for_browsers("LiquidAI/LFM2.5-1.2B-Instruct-ONNX", "Text; made for CPUs", _TEXT, 0.9, "LFM Open"),
    _for_browsers("onnx-community/granite-4.0-h-1b-ONNX", "Text; a Mamba hybrid", _TEXT),
    _for_browsers("onnx-community/gemma-3-270m-it-ONNX", "Text; very small", _TEXT, 0.3, "Gemma terms"),
    _for_browsers("onnx-community/gemma-3-1b-it-ONNX", "Text; 1B", _TEXT, licence="Gemma terms"),
    CatalogueModel(
        "onnxruntime/Gemma-3-ONNX",
        "Text and pictures; 4B",
        "Gemma terms",
        {"cpu": CatalogueBuild(f"gemma-3-4b-it/{_CPU}", 6.1)},
    ),
    _for_browsers("onnx-community/gemma-4-E2B-it-ONNX", "Text only here; 2B in effect", _PARTS, 3.6),
    _for_browsers("mistralai/Ministral-3-3B-Instruct-2512-ONNX", "Text only here; 3B", _PARTS),
    CatalogueModel(
        "onnxruntime/gpt-oss-20b-onnx", "Text; 21B, thinks first", "Apache-2.0", {"cpu": CatalogueBuild(_CPU, 13)}
    ),
)


def listed_variant(repo: str, provider: str) -> str | None:
    """The path inside a known repo that suits the provider."""
    return next((item.build_for(provider).path for item in CATALOGUE if item.repo.lower() == repo.lower()), None)
