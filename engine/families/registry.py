"""Maps a config's model type to the `Family` subclass for that architecture. Unlisted types use `Family` itself."""

from collections.abc import Mapping

from engine.families.family import Family
from engine.families.gemma3 import Gemma3Vision
from engine.families.idefics3 import Idefics3
from engine.families.phi3v import Phi3Vision
from engine.families.qwen_vl import Qwen2Vision, Qwen3Vision
from engine.families.vision import VisionFamily

FAMILIES: Mapping[str, type[Family]] = {
    **dict.fromkeys(("idefics3", "smolvlm"), Idefics3),
    **dict.fromkeys(("phi3v", "phi3_v"), Phi3Vision),
    **dict.fromkeys(("qwen2_5_vl", "fara"), Qwen2Vision),
    **dict.fromkeys(("qwen3_vl", "qwen3_5", "qwen3_5_moe"), Qwen3Vision),
    "gemma3": Gemma3Vision,
}


def has_vision_family(model_type: str) -> bool:
    return issubclass(FAMILIES.get(model_type, Family), VisionFamily)
