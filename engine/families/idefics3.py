"""Picture preprocessing for SmolVLM, whose architecture is Idefics3."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from engine.core.parsing.validation import Count, Section
from engine.families.processor import PictureSettings
from engine.families.vision import Tiling, VisionFamily, cut_tiles, normalised

_BOUNDARY = "<fake_token_around_image>"
_PATCH_SIZE = 16
_LANCZOS = Image.Resampling.LANCZOS


class _Idefics3Processor(Section):
    image_seq_len: Count = 64  # The number of tokens per tile.


class Idefics3(VisionFamily):
    """Stretches a picture to a grid of square tiles, and encodes the tiles and then a thumbnail of the whole."""

    template_mark = "<image>"

    def __init__(self, folder: Path) -> None:
        config = PictureSettings.from_file(folder / "preprocessor_config.json")
        self.tile_size = config.max_image_size.longest_edge or 512
        self.patches = (self.tile_size // _PATCH_SIZE) ** 2
        self._max_span = max(1, (config.size.longest_edge or 2048) // self.tile_size)
        self._mean, self._std = config.image_mean or (0.5, 0.5, 0.5), config.image_std or (0.5, 0.5, 0.5)
        self._tile_tokens = _Idefics3Processor.from_file(folder / "processor_config.json", optional=True).image_seq_len

    def tiling_within(self, size: tuple[int, int], budget: int) -> Tiling:
        grids = [
            [math.ceil(side / self.tile_size) for side in self._scaled_size(size, span)]
            for span in range(1, self._max_span + 1)
        ]
        columns, rows = max((grid for grid in grids if math.prod(grid) <= budget), key=max)
        crops = 1 if rows * columns == 1 else rows * columns + 1
        return Tiling(rows, columns, crops, crops * self._tile_tokens)

    def canvas(self, image: Image.Image, tiling: Tiling) -> Image.Image:
        # transformers resizes twice, and a single resize would give different pixels.
        fitted = image.resize(self._scaled_size(image.size, max(tiling.rows, tiling.columns)), _LANCZOS)
        return fitted.resize((tiling.columns * self.tile_size, tiling.rows * self.tile_size), _LANCZOS)

    def graph_inputs(self, image: Image.Image, tiling: Tiling) -> list[dict[str, NDArray[Any]]]:
        canvas = self.canvas(image, tiling)
        crops = list(cut_tiles(normalised(canvas, self._mean, self._std), tiling))
        if tiling.crops > 1:
            overview = canvas.resize((self.tile_size, self.tile_size), _LANCZOS)
            crops.append(normalised(overview, self._mean, self._std))
        mask = np.ones((1, 1, self.tile_size, self.tile_size), bool)
        # Crops are independent, so encoding one at a time bounds memory and lets progress be reported.
        return [{"pixel_values": crop[None], "pixel_attention_mask": mask} for crop in crops]

    def placeholder(self, tiling: Tiling, image_mark: str) -> str:
        crop = image_mark * self._tile_tokens
        overview = f"{_BOUNDARY}<global-img>{crop}{_BOUNDARY}"
        if tiling.crops == 1:
            return overview
        lines = [
            "".join(f"{_BOUNDARY}<row_{row + 1}_col_{column + 1}>{crop}" for column in range(tiling.columns))
            for row in range(tiling.rows)
        ]
        return "\n".join([*lines, "", overview])

    def message_content(self, text: str, placeholders: Sequence[str]) -> Any:
        # The template puts a space after the role, which a reply already starts with.
        return [*({"type": "image"} for _ in placeholders), {"type": "text", "text": text.removeprefix(" ")}]

    def _scaled_size(self, size: tuple[int, int], span: int) -> tuple[int, int]:
        """Returns a picture's (width, height) in pixels, scaled so that its longer side is `span` tiles long."""
        width, height = size
        longer = span * self.tile_size
        shorter = int(longer / (width / height)) if width >= height else int(longer * (width / height))
        shorter = max(1, shorter + shorter % 2)
        return (longer, shorter) if width >= height else (shorter, longer)
