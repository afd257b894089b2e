"""From what the user names, a folder or a Hub id, to one description of a model on disk."""

from engine.families.vision import VisionFamily
from engine.sources.catalogue import CATALOGUE, DEFAULT_MODEL, DEFAULT_VISION_MODEL
from engine.sources.description import ModelFolder
from engine.sources.locate import find_model, full_name, params_for, parse_source
from engine.sources.stored import Stored, delete_stored, stored_models
from engine.sources.variants import ChoiceError

__all__ = [
    "CATALOGUE",
    "DEFAULT_MODEL",
    "DEFAULT_VISION_MODEL",
    "ChoiceError",
    "ModelFolder",
    "Stored",
    "VisionFamily",
    "delete_stored",
    "find_model",
    "full_name",
    "params_for",
    "parse_source",
    "stored_models",
]
