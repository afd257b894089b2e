"""Finds the safetensors files that contain a checkpoint's weights."""

from pathlib import Path

from pydantic import Field

from engine.core.parsing.validation import Name, Section

INDEX_NAME = "model.safetensors.index.json"


class _ShardIndex(Section):
    weight_map: dict[str, Name] = Field(default_factory=dict)


def file_by_tensor(folder: Path) -> dict[str, str]:
    """Returns the file that contains each tensor of a sharded checkpoint. It is empty if there is no index."""
    return _ShardIndex.from_file(folder / INDEX_NAME, optional=True).weight_map


def weight_files(folder: Path) -> list[str]:
    return sorted(set(file_by_tensor(folder).values())) or ["model.safetensors"]
