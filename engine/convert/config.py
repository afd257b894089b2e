"""Reads a checkpoint's `config.json`, and says from that alone whether the checkpoint can be converted."""

from pathlib import Path
from typing import NamedTuple

from engine.convert.architectures.base import Architecture
from engine.convert.architectures.registry import ARCHITECTURES
from engine.convert.architectures.smolvlm import TEXT_MODEL, VISION_TYPES, SmolVlm
from engine.core.errors import InputError
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.validation import Name, Section
from engine.sources.optimum import ModelKind

# A model's sizes do not decide whether it converts, so a config may be judged without them.
_ANY_SIZES = {name: 1 for name, field in Architecture.model_fields.items() if field.is_required()}


class CheckpointFeatures(Section):
    """A decoder's config, read only to decide whether it can be converted."""

    model_type: Name = "llama"
    quantization_config: object = None
    quantization: object = None

    @property
    def is_quantised(self) -> bool:
        return bool(self.quantization_config or self.quantization)

    def unsupported_feature(self) -> str | None:
        """Returns what keeps the model from being converted, as a phrase such as "Mamba layers", or None."""
        if self.model_type not in ARCHITECTURES:
            return f"the {self.model_type} architecture"
        if self.is_quantised:
            return "weights that are quantised already"
        return ARCHITECTURES[self.model_type].checked(_ANY_SIZES | self.others, "config.json").unsupported_feature()


class CheckpointConfig(NamedTuple):
    decoder: Architecture
    vision: SmolVlm | None = None

    @property
    def prefix(self) -> str:
        """The start of the names of the decoder's tensors."""
        return TEXT_MODEL if self.vision else "model"


def read_features(folder: Path) -> CheckpointFeatures:
    """Reads the features of a checkpoint's decoder. For SmolVLM they are in the config's `text_config`."""
    path = folder / "config.json"
    raw = read_json_object(path)
    kind = ModelKind.checked(raw, path)
    return CheckpointFeatures.checked(kind.text_config if kind.model_type in VISION_TYPES else raw, path)


def read_config(folder: Path) -> CheckpointConfig:
    """Reads the config of a checkpoint whose model type can be converted."""
    path = folder / "config.json"
    raw = read_json_object(path)
    kind, architecture = ModelKind.checked(raw, path), ARCHITECTURES[read_features(folder).model_type]
    vision = SmolVlm.checked(raw, path) if kind.model_type in VISION_TYPES else None
    decoder = architecture.checked(kind.text_config if vision else raw, path)
    if vision and vision.tie_word_embeddings:
        decoder = decoder.model_copy(update={"tie_word_embeddings": True})
    if len(decoder.layers) != decoder.num_hidden_layers:
        raise InputError(
            f"{path} lists the kinds of {len(decoder.layers)} layers, but num_hidden_layers is "
            f"{decoder.num_hidden_layers}. Restore it from the model's source."
        )
    return CheckpointConfig(decoder, vision)
