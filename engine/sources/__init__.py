"""From what the user names, a folder or a Hub id, to one description of a model on disk."""

from engine.families.vision import Tiling
from engine.sources.caches import folder_name
from engine.sources.catalogue import CATALOGUE, DEFAULT_MODEL, DEFAULT_VISION_MODEL, Listed
from engine.sources.locate import find_model, full_name, params_for, parse_source
from engine.sources.source import store_name
from engine.sources.stored import Stored, delete_stored, is_on_disk, stored_models
from engine.sources.variants import ChoiceError

__all__ = [
    "CATALOGUE",
    "DEFAULT_MODEL",
    "DEFAULT_VISION_MODEL",
    "ChoiceError",
    "Listed",
    "Stored",
    "Tiling",
    "delete_stored",
    "find_model",
    "folder_name",
    "full_name",
    "is_on_disk",
    "params_for",
    "parse_source",
    "store_name",
    "stored_models",
]
