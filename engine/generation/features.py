"""Encodes each picture once, and keeps its embeddings by content."""

import hashlib
from collections.abc import Callable, Generator, Mapping
from typing import Any

from numpy.typing import NDArray

from engine.core.errors import EngineError
from engine.core.events import Progress
from engine.core.pictures import Picture
from engine.families.vision import Tiling, VisionFamily

MAX_KEPT_BYTES = 128_000_000


def image_key(picture: Picture, tiling: Tiling) -> int:
    """A negative number that stands for this picture, cut this way, among token ids."""
    return -2 - int.from_bytes(hashlib.sha256(f"{picture.digest}{tiling}".encode()).digest()[:7])


class FeatureCache:
    def __init__(self, family: VisionFamily | None, encode: Callable[[Mapping[str, NDArray[Any]]], NDArray[Any]]):
        self._family = family
        self._encode = encode
        self._oldest_first: dict[int, NDArray[Any]] = {}

    def get(self, picture: Picture, tiling: Tiling) -> Generator[Progress, None, NDArray[Any]]:
        key = image_key(picture, tiling)
        features = self._oldest_first.pop(key, None)
        if features is None:
            features = yield from self._look_at(picture, tiling)
        self._oldest_first[key] = features
        while sum(kept.nbytes for kept in self._oldest_first.values()) > MAX_KEPT_BYTES:
            del self._oldest_first[next(iter(self._oldest_first))]
        return features

    def _look_at(self, picture: Picture, tiling: Tiling) -> Generator[Progress, None, NDArray[Any]]:
        assert self._family
        runs = self._family.graph_inputs(picture.decode(), tiling)
        parts = []
        for done, inputs in enumerate(runs):
            yield Progress(phase="looking", done=done, total=len(runs), detail=picture.name)
            parts.append(self._encode(inputs))
        features = self._family.assemble(parts, tiling)
        if len(features) != tiling.tokens:
            raise EngineError(
                f"The vision graph did not give the {tiling.tokens} embeddings that are due for {picture.name}. "
                "Check that the folder's graphs and processor config are from one model."
            )
        return features
