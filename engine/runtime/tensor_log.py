"""Logs the name, shape, type and statistics of each graph run's tensors, as JSON lines."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.errors import InputError


class TensorLog:
    """Appends tensor statistics to `path`, if set. Inputs are logged before a model runs, so they survive a crash."""

    path: Path | None = None

    def write(self, graph: str, direction: str, tensors: Mapping[str, NDArray[Any]], **fields: object) -> None:
        if self.path is None:
            return
        line = {"graph": graph, direction: {name: _summary(array) for name, array in tensors.items()}, **fields}
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a", encoding="utf-8") as file:
                print(json.dumps(line), file=file)
        except OSError as error:
            raise InputError(f"Cannot write the tensor log {self.path}: {error.strerror}. Use another path.") from None


def _summary(array: NDArray[Any]) -> dict[str, object]:
    finite = array[np.isfinite(array)].astype(np.float64)
    summary = {"shape": array.shape, "type": array.dtype.name, "not_finite": array.size - finite.size}
    if finite.size:
        summary |= {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "deviation": finite.std()}
    return summary
