"""What a vision family must supply, and the arithmetic that the families share."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from engine.core.chat.pictures import Picture
from engine.core.options.params import GeneratorParams
from engine.core.tokens import Ids
from engine.families.family import Family

CLIP_MEAN: tuple[float, float, float] = (0.48145466, 0.4578275, 0.40821073)
CLIP_DEVIATION: tuple[float, float, float] = (0.26862954, 0.26130258, 0.27577711)


@dataclass(frozen=True)
class Tiling:
    """How one picture is cut up: its grid, the crops that are encoded (with any overview) and their tokens."""

    rows: int
    columns: int
    crops: int
    tokens: int


class VisionFamily(Family, ABC):
    tile_size: int
    patches: int
    # How onnxruntime-genai treats a picture otherwise, for the notes of an export.
    in_genai = ""

    def tiling(self, size: tuple[int, int], params: GeneratorParams) -> Tiling:
        budget = params.max_image_tiles
        if not params.enlarge_images:
            budget = min(budget, math.prod(math.ceil(side / self.tile_size) for side in size))
        return self.tiling_within(size, budget)

    @abstractmethod
    def tiling_within(self, size: tuple[int, int], budget: int) -> Tiling:
        """The family's own grid for a picture of this width and height, in at most `budget` tiles."""

    @abstractmethod
    def canvas(self, image: Image.Image, tiling: Tiling) -> Image.Image:
        """The picture as the model sees it, before it is cut."""

    @abstractmethod
    def graph_inputs(self, image: Image.Image, tiling: Tiling) -> list[dict[str, NDArray[Any]]]:
        """Inputs by role for each run of the vision graph."""

    def largest_run(self, tiling: Tiling) -> tuple[int, int]:
        """The patches of a crop, and the most crops in one of those runs."""
        return self.patches, 1

    def assemble(self, outputs: Sequence[NDArray[Any]], tiling: Tiling) -> NDArray[Any]:
        """The picture's embeddings, from the outputs of those runs."""
        return np.concatenate(outputs)

    @abstractmethod
    def placeholder(self, tiling: Tiling, row_mark: str) -> str:
        """The prompt text for a picture, holding `row_mark` once for each of its tokens."""

    def content(self, text: str, placeholders: Sequence[str]) -> Any:
        """A message's content, in the form that the family's chat template takes."""
        return "".join(f"{placeholder}\n" for placeholder in placeholders) + text

    def complete(self, rendered: str, placeholders: Sequence[str]) -> str:
        """Puts in the placeholders, if the template writes marks of its own for them."""
        return rendered

    def position_shifts(self, ids: Ids, tilings: Sequence[Tiling]) -> Ids | None:
        """[axes, tokens + 1]: how far each position lies from the token's place. The last is for all that follow."""
        return None


def normalised(image: Image.Image, mean: Sequence[float], deviation: Sequence[float]) -> NDArray[np.float32]:
    """Channels first."""
    pixels = (np.asarray(image, np.float32) / 255 - np.array(mean, np.float32)) / np.array(deviation, np.float32)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), dtype=np.float32)


def cut_tiles(pixels: NDArray[np.float32], tiling: Tiling) -> NDArray[np.float32]:
    """[3, H, W] to [tiles, 3, side, side], row by row."""
    side = pixels.shape[1] // tiling.rows
    grid = pixels.reshape(3, tiling.rows, side, tiling.columns, side)
    return grid.transpose(1, 3, 0, 2, 4).reshape(-1, 3, side, side)


def picture_key(picture: Picture, tiling: Tiling) -> int:
    """A negative number that stands for this picture, cut this way, among token ids."""
    return -2 - int.from_bytes(hashlib.sha256(f"{picture.digest}{tiling}".encode()).digest()[:7])
