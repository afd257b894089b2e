"""The vision families, by the `type` in a model's config."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType

from engine.families.idefics3 import Idefics3
from engine.families.phi3v import Phi3Vision
from engine.families.vision import VisionFamily

FAMILIES: Mapping[str, Callable[[Path], VisionFamily]] = MappingProxyType({"idefics3": Idefics3, "phi3v": Phi3Vision})
