"""Finds the safetensors files that contain a checkpoint's weights."""

from pathlib import Path

from pydantic import Field

from engine.core.parsing.validation import Name, Section

INDEX_NAME = "model.safetensors.index.json"


class _ShardIndex(Section):
    weight_map: dict[str, Name] = Field(default_factory=dict)  # The file that contains each tensor.


def weight_files(folder: Path) -> list[str]:
    shards = _ShardIndex.from_file(folder / INDEX_NAME, optional=True).weight_map.values()
    return sorted(set(shards)) or ["model.safetensors"]
