"""SmolVLM: square tiles of a stretched picture, then an overview of the whole."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from engine.core.parsing.validation import Count, Number, Section
from engine.families.vision import Tiling, VisionFamily, cut_tiles, normalised

_BOUNDARY = "<fake_token_around_image>"
_TEMPLATE_MARK = "<image>"
_PATCH_SIZE = 16
_LANCZOS = Image.Resampling.LANCZOS


class _Size(Section):
    longest_edge: Count = 0


class _Preprocessor(Section):
    max_image_size: _Size = Field(default_factory=_Size)
    size: _Size = Field(default_factory=_Size)
    image_mean: tuple[Number, Number, Number] = (0.5, 0.5, 0.5)
    image_std: tuple[Number, Number, Number] = (0.5, 0.5, 0.5)


class _Processor(Section):
    image_seq_len: Count = 64


class Idefics3(VisionFamily):
    def __init__(self, folder: Path) -> None:
        config = _Preprocessor.from_file(folder / "preprocessor_config.json")
        self.tile_size = config.max_image_size.longest_edge or 512
        self.patches = (self.tile_size // _PATCH_SIZE) ** 2
        self._longest_run = max(1, (config.size.longest_edge or 2048) // self.tile_size)
        self._mean, self._deviation = config.image_mean, config.image_std
        self._tile_tokens = _Processor.from_file(folder / "processor_config.json", optional=True).image_seq_len

    def tiling_within(self, size: tuple[int, int], budget: int) -> Tiling:
        grids = [
            [math.ceil(side / self.tile_size) for side in self._fitted(size, run)]
            for run in range(1, self._longest_run + 1)
        ]
        columns, rows = max((grid for grid in grids if math.prod(grid) <= budget), key=max)
        crops = 1 if rows * columns == 1 else rows * columns + 1
        return Tiling(rows, columns, crops, crops * self._tile_tokens)

    def canvas(self, image: Image.Image, tiling: Tiling) -> Image.Image:
        # Two resizes, as in the reference, since one would give other pixels.
        fitted = image.resize(self._fitted(image.size, max(tiling.rows, tiling.columns)), _LANCZOS)
        return fitted.resize((tiling.columns * self.tile_size, tiling.rows * self.tile_size), _LANCZOS)

    def graph_inputs(self, image: Image.Image, tiling: Tiling) -> list[dict[str, NDArray[Any]]]:
        canvas = self.canvas(image, tiling)
        crops = list(cut_tiles(normalised(canvas, self._mean, self._deviation), tiling))
        if tiling.crops > 1:
            overview = canvas.resize((self.tile_size, self.tile_size), _LANCZOS)
            crops.append(normalised(overview, self._mean, self._deviation))
        # Crops are independent, so one at a time bounds the memory and gives progress.
        return [
            {"pixel_values": crop[None], "pixel_attention_mask": np.ones_like(crop[None, :1], bool)} for crop in crops
        ]

    def placeholder(self, tiling: Tiling, row_mark: str) -> str:
        crop = row_mark * self._tile_tokens
        overview = f"{_BOUNDARY}<global-img>{crop}{_BOUNDARY}"
        if tiling.crops == 1:
            return overview
        lines = [
            "".join(f"{_BOUNDARY}<row_{row + 1}_col_{column + 1}>{crop}" for column in range(tiling.columns))
            for row in range(tiling.rows)
        ]
        return "\n".join([*lines, "", overview])

    def content(self, text: str, placeholders: Sequence[str]) -> Any:
        # The template puts a space after the role, which a reply already starts with.
        return [*({"type": "image"} for _ in placeholders), {"type": "text", "text": text.removeprefix(" ")}]

    def complete(self, rendered: str, placeholders: Sequence[str]) -> str:
        for placeholder in placeholders:
            rendered = rendered.replace(_TEMPLATE_MARK, placeholder, 1)
        return rendered

    def _fitted(self, size: tuple[int, int], run: int) -> tuple[int, int]:
        """The size whose longer side is `run` tiles."""
        width, height = size
        longer = run * self.tile_size
        shorter = int(longer / (width / height)) if width >= height else int(longer * (width / height))
        shorter = max(1, shorter + shorter % 2)
        return (longer, shorter) if width >= height else (shorter, longer)
