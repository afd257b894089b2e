"""How a folder wants its pictures prepared, in transformers' words or in onnxruntime-genai's."""

from pathlib import Path
from typing import Any

from pydantic import Field

from engine.core.parsing.validation import Count, Number, Section

Colour = tuple[Number, Number, Number]


class _Size(Section):
    height: Count = 0
    shortest_edge: Count = 0
    longest_edge: Count = 0


class PictureSettings(Section):
    """What is 0 or None is the family's to choose."""

    image_mean: Colour | None = None
    image_std: Colour | None = None
    patch_size: Count = 0
    merge_size: Count = 2
    temporal_patch_size: Count = 2
    min_pixels: Count = 0
    max_pixels: Count = 0
    size: _Size = Field(default_factory=_Size)


class _Operation(Section):
    attrs: dict[str, Any] = Field(default_factory=dict)


class _Transform(Section):
    operation: _Operation = Field(default_factory=_Operation)


class _Pipeline(Section):
    transforms: list[_Transform] = Field(default_factory=list)


class _Processor(Section):
    processor: _Pipeline = Field(default_factory=_Pipeline)
    image_processor: PictureSettings = Field(default_factory=PictureSettings)


def read_picture_settings(folder: Path) -> PictureSettings:
    """The original model's own settings come before an exporter's version of them."""
    if (original := folder / "preprocessor_config.json").is_file():
        return PictureSettings.from_file(original)
    config = _Processor.from_file(path := folder / "processor_config.json", optional=True)
    if not config.processor.transforms:
        return config.image_processor
    given = {key: value for step in config.processor.transforms for key, value in step.operation.attrs.items()}
    renamed = {"image_mean": given.get("mean"), "image_std": given.get("std"), "size": {"height": given.get("height")}}
    return PictureSettings.checked(given | renamed, path)
