"""The families that differ from the plain one, by the `type` in a model's config."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType

from engine.families.family import Family
from engine.families.idefics3 import Idefics3
from engine.families.phi3v import Phi3Vision
from engine.families.vision import VisionFamily

FAMILIES: Mapping[str, type[Family]] = MappingProxyType({"idefics3": Idefics3, "phi3v": Phi3Vision})
VISION_TYPES = tuple(name for name, family in FAMILIES.items() if issubclass(family, VisionFamily))


def family_of(model_type: str, folder: Path, has_vision_graph: bool) -> Family:
    is_blind = model_type in VISION_TYPES and not has_vision_graph
    return (Family if is_blind else FAMILIES.get(model_type, Family))(folder)
