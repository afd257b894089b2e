"""Reads a model's picture preprocessing settings, in transformers' format or in onnxruntime-genai's."""

from pathlib import Path
from typing import Any

from pydantic import Field

from engine.core.parsing.validation import Count, Number, Section

Colour = tuple[Number, Number, Number]


class PictureSize(Section):
    """A `size` entry of a picture processor's config file. A field that the file omits is 0."""

    height: Count = 0
    shortest_edge: Count = 0
    longest_edge: Count = 0


class PictureSettings(Section):
    """A model's settings for resizing and normalising pictures. 0 or None selects its architecture's default."""

    image_mean: Colour | None = None
    image_std: Colour | None = None
    patch_size: Count = 0
    merge_size: Count = 2
    temporal_patch_size: Count = 2
    min_pixels: Count = 0
    max_pixels: Count = 0
    size: PictureSize = Field(default_factory=PictureSize)
    max_image_size: PictureSize = Field(default_factory=PictureSize)  # Of a tile, in SmolVLM.


# The next three classes mirror onnxruntime-genai's nesting: processor.transforms[].operation.attrs.
class _PictureOperation(Section):
    attrs: dict[str, Any] = Field(default_factory=dict)


class _PictureTransform(Section):
    operation: _PictureOperation = Field(default_factory=_PictureOperation)


class _PicturePipeline(Section):
    transforms: list[_PictureTransform] = Field(default_factory=list)


class _ProcessorConfig(Section):
    """processor_config.json, as onnxruntime-genai (`processor`) or transformers (`image_processor`) writes it."""

    processor: _PicturePipeline = Field(default_factory=_PicturePipeline)
    image_processor: PictureSettings = Field(default_factory=PictureSettings)


def read_picture_settings(folder: Path) -> PictureSettings:
    """Reads a model folder's picture settings from preprocessor_config.json, or else from processor_config.json."""
    if (original := folder / "preprocessor_config.json").is_file():
        return PictureSettings.from_file(original)
    path = folder / "processor_config.json"
    config = _ProcessorConfig.from_file(path, optional=True)
    if not config.processor.transforms:
        return config.image_processor
    attrs = {key: value for step in config.processor.transforms for key, value in step.operation.attrs.items()}
    renamed = {"image_mean": attrs.get("mean"), "image_std": attrs.get("std"), "size": {"height": attrs.get("height")}}
    return PictureSettings.checked(attrs | renamed, path)
