"""The vision families, by the `type` in a model's config."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType

from engine.vision.family import VisionFamily
from engine.vision.idefics3 import Idefics3
from engine.vision.phi3v import Phi3Vision

FAMILIES: Mapping[str, Callable[[Path], VisionFamily]] = MappingProxyType({"idefics3": Idefics3, "phi3v": Phi3Vision})
