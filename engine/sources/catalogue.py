"""The catalogue of suggested models. Where a repo's own file listing differs from it, the listing wins."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Flag, auto

from engine.families.registry import has_vision_family

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
DEFAULT_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# What is offered in place of a tiny model, best first. The tests run both on their real weights.
LARGER_MODELS = ("HuggingFaceTB/SmolLM3-3B", "HuggingFaceTB/SmolLM2-1.7B-Instruct")


class Skill(Flag):
    """What a model was trained to do besides chatting, as its publisher's model card and chat template say."""

    NONE = 0
    THINKS = auto()
    TOOLS = auto()


@dataclass(frozen=True)
class CatalogueBuild:
    path: str  # Within the repo.
    gigabytes: float = 0  # 0 if the size is unknown.

    @property
    def is_checkpoint(self) -> bool:
        return self.path.endswith((".safetensors", ".safetensors.index.json"))

    @property
    def is_genai_folder(self) -> bool:
        return not (self.is_checkpoint or self.path.endswith(".onnx"))


@dataclass(frozen=True)
class CatalogueModel:
    """A suggested model. `builds` has its version for each execution provider, with "gpu" as the default for GPUs."""

    repo: str
    model_type: str
    about: str
    builds: Mapping[str, CatalogueBuild]
    skills: Skill = Skill.NONE
    licence: str = "Apache-2.0"

    @property
    def sees_pictures(self) -> bool:
        return has_vision_family(self.model_type)

    def build_for(self, provider: str) -> CatalogueBuild:
        return self.builds.get(provider) or self.builds.get("gpu") or self.builds["cpu"]


def _checkpoint(gigabytes: float, path: str = "model.safetensors") -> dict[str, CatalogueBuild]:
    """Returns the build of a model that is converted here, which gives fused attention and genai's layout."""
    return {"cpu": CatalogueBuild(path, gigabytes)}


def _transformers_js(graph: str, gigabytes: float = 0) -> dict[str, CatalogueBuild]:
    return {"cpu": CatalogueBuild(f"onnx/{graph}_q4.onnx", gigabytes)}


def _phi(name: str, model_type: str, about: str, builds: Mapping[str, CatalogueBuild]) -> CatalogueModel:
    skills = Skill.TOOLS if name.startswith("Phi-4") else Skill.NONE
    return CatalogueModel(f"microsoft/{name}", model_type, about, builds, skills, "MIT")


def _qwen_3(size: str, cpu: float, cuda: float, webgpu: float) -> CatalogueModel:
    builds = {
        "cpu": CatalogueBuild("onnxruntime/cpu_and_mobile/cpu-int4-kld-block-128", cpu),
        "cuda": CatalogueBuild("onnxruntime/cuda/cuda-int4-kld-block-128", cuda),
        "webgpu": CatalogueBuild("onnxruntime/webgpu/webgpu-int4-kld-block-32", webgpu),
    }
    return CatalogueModel(f"onnx-community/Qwen3-{size}-ONNX", "qwen3", size, builds, _BOTH)


def _qwen_3_5(size: str, gigabytes: float) -> CatalogueModel:
    builds = _transformers_js(_MERGED, gigabytes)
    return CatalogueModel(f"onnx-community/Qwen3.5-{size}-ONNX", "qwen3_5", size, builds, _BOTH)


def _lfm(name: str, size: str, gigabytes: float) -> CatalogueModel:
    builds = _transformers_js("model", gigabytes)
    return CatalogueModel(f"LiquidAI/{name}-ONNX", "lfm2", f"{size}, made for CPUs", builds, Skill.TOOLS, "LFM Open")


def _gemma_3(repo: str, model_type: str, about: str, builds: Mapping[str, CatalogueBuild]) -> CatalogueModel:
    return CatalogueModel(repo, model_type, about, builds, licence="Gemma terms")


_BOTH = Skill.THINKS | Skill.TOOLS
_MERGED = "decoder_model_merged"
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
CATALOGUE = (
    CatalogueModel(DEFAULT_MODEL, "granitemoehybrid", "350M, quick on any CPU", _checkpoint(0.7), Skill.TOOLS),
    CatalogueModel("HuggingFaceTB/SmolLM2-360M-Instruct", "llama", "360M, quick on any CPU", _checkpoint(0.7)),
    CatalogueModel("HuggingFaceTB/SmolLM2-135M-Instruct", "llama", "135M, the smallest", _checkpoint(0.3)),
    CatalogueModel(DEFAULT_VISION_MODEL, "idefics3", "256M, for pictures", _checkpoint(0.5)),
    CatalogueModel(LARGER_MODELS[0], "smollm3", "3B", _checkpoint(6.2, "model.safetensors.index.json"), _BOTH),
    CatalogueModel(LARGER_MODELS[1], "llama", "1.7B", _checkpoint(3.4), Skill.TOOLS),
    _phi("Phi-3-mini-4k-instruct-onnx", "phi3", "3.8B, 4k context", _PHI_3_MINI),
    _phi("Phi-3-mini-128k-instruct-onnx", "phi3", "3.8B, 128k context", _PHI_3_MINI),
    _phi("Phi-3.5-mini-instruct-onnx", "phi3", "3.8B, 128k context", _PHI_3_5_MINI),
    _phi("Phi-4-mini-instruct-onnx", "phi3", "3.8B, 128k context", _PHI_4_MINI),
    _phi("Phi-3-vision-128k-instruct-onnx", "phi3v", "4.2B", _PHI_VISION),
    _phi("Phi-3.5-vision-instruct-onnx", "phi3v", "4.2B", _PHI_VISION),
    _qwen_3("0.6B", 0.5, 0.5, 0.6),
    _qwen_3("1.7B", 1.4, 1.4, 1.5),
    _qwen_3("4B", 2.9, 2.8, 3.1),
    _qwen_3_5("0.8B", 0.7),
    _qwen_3_5("2B", 1.8),
    _qwen_3_5("4B", 3.3),
    CatalogueModel(
        "onnx-community/Qwen3-VL-2B-Instruct-ONNX", "qwen3_vl", "2B", _transformers_js(_MERGED), Skill.TOOLS
    ),
    CatalogueModel(
        "onnx-community/Qwen2.5-VL-3B-Instruct-ONNX",
        "qwen2_5_vl",
        "3B",
        _transformers_js(_MERGED, 2.9),
        licence="Qwen Research",
    ),
    _lfm("LFM2.5-350M", "350M", 0.3),
    _lfm("LFM2.5-1.2B-Instruct", "1.2B", 0.9),
    CatalogueModel(
        "onnx-community/granite-4.0-h-1b-ONNX",
        "granitemoehybrid",
        "A Mamba hybrid",
        _transformers_js("model"),
        Skill.TOOLS,
    ),
    _gemma_3("onnx-community/gemma-3-270m-it-ONNX", "gemma3_text", "270M", _transformers_js("model", 0.3)),
    _gemma_3("onnx-community/gemma-3-1b-it-ONNX", "gemma3_text", "1B", _transformers_js("model")),
    _gemma_3("onnxruntime/Gemma-3-ONNX", "gemma3", "4B", {"cpu": CatalogueBuild(f"gemma-3-4b-it/{_CPU}", 6.1)}),
    CatalogueModel(
        "onnx-community/gemma-4-E2B-it-ONNX",
        "gemma4",
        "Effectively 2B; text only in this app; may need onnxruntime 1.27",
        _transformers_js(_MERGED, 3.6),
        _BOTH,
    ),
    CatalogueModel(
        "mistralai/Ministral-3-3B-Instruct-2512-ONNX",
        "mistral3",
        "3B; text only in this app",
        _transformers_js(_MERGED),
        Skill.TOOLS,
    ),
    CatalogueModel("onnxruntime/gpt-oss-20b-onnx", "gptoss", "21B", {"cpu": CatalogueBuild(_CPU, 13)}, _BOTH),
)


def catalogue_model(repo: str) -> CatalogueModel | None:
    return next((item for item in CATALOGUE if item.repo.lower() == repo.lower()), None)


def catalogue_path(repo: str, provider: str) -> str | None:
    """Returns the path in the Hub `repo` of the version suggested for `provider`, or None if the repo is not listed."""
    return listed.build_for(provider).path if (listed := catalogue_model(repo)) else None
