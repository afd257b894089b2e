"""Runs pictures through the vision encoder, and caches their embeddings so that each picture is encoded once."""

import weakref
from collections.abc import Callable, Mapping
from typing import Any

from numpy.typing import NDArray

from engine.core.chat.pictures import Picture
from engine.core.errors import EngineError
from engine.core.requests.events import Progress
from engine.families.vision import Tiling, VisionFamily, picture_key

MAX_CACHE_BYTES = 128_000_000
Encode = Callable[[Mapping[str, NDArray[Any]]], NDArray[Any]]


class ImageFeatures:
    """Computes one picture's `embeddings`, which are None until all its tiles have passed the vision encoder."""

    def __init__(self, family: VisionFamily, picture: Picture, tiling: Tiling) -> None:
        self.embeddings: NDArray[Any] | None = None
        self._family, self._tiling, self._name = family, tiling, picture.name
        self._picture: Picture | None = picture
        self._runs: list[dict[str, NDArray[Any]]] = []
        self._outputs: list[NDArray[Any]] = []

    def progress(self) -> Progress:
        """Returns how far encoding has got. It also preprocesses the picture once, so call it before `advance`."""
        if self._picture:
            self._runs, self._picture = self._family.graph_inputs(self._picture.decode(), self._tiling), None
        return Progress(phase="looking", done=len(self._outputs), total=len(self._runs), detail=self._name)

    def advance(self, encode: Encode) -> None:
        """Runs the vision encoder on the picture's next part, and sets `embeddings` once all parts are encoded."""
        outputs = [*self._outputs, encode(self._runs[len(self._outputs)])]
        if len(outputs) < len(self._runs):
            self._outputs = outputs
            return
        embeddings = self._family.assemble(outputs, self._tiling)
        if len(embeddings) != self._tiling.tokens:
            raise EngineError(
                f"The vision graph did not return the {self._tiling.tokens} embeddings expected for {self._name}. "
                "Check that the folder's graphs and processor config come from the same model."
            )
        self.embeddings, self._runs, self._outputs = embeddings, [], []


class ImageFeatureCache:
    """A least-recently-used cache of picture embeddings, keyed by the content of the picture and its tiling."""

    def __init__(self, family: VisionFamily | None) -> None:
        self._family = family
        self._in_use: weakref.WeakValueDictionary[int, ImageFeatures] = weakref.WeakValueDictionary()
        self._oldest_first: dict[ImageFeatures, int] = {}

    def get(self, picture: Picture, tiling: Tiling) -> ImageFeatures:
        """Returns the object that computes and holds a picture's embeddings, shared by all requests that use it."""
        assert self._family
        return self._in_use.setdefault(picture_key(picture, tiling), ImageFeatures(self._family, picture, tiling))

    def keep(self, features: ImageFeatures) -> None:
        """Caches a picture's finished embeddings, evicting the oldest to stay within MAX_CACHE_BYTES."""
        if features.embeddings is not None:
            self._oldest_first.pop(features, None)
            self._oldest_first[features] = features.embeddings.nbytes
            while sum(self._oldest_first.values()) > MAX_CACHE_BYTES:
                del self._oldest_first[next(iter(self._oldest_first))]
