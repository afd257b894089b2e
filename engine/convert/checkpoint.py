"""Reads the weights in safetensors files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy the bfloat16 type
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from engine.core.errors import InputError
from engine.core.requests.events import Progress, Report
from engine.sources.description import path_inside, require_file
from engine.sources.shards import INDEX_NAME, weight_files


class Checkpoint:
    """A model's weights by name. Each tensor is read from disk on demand, and each read is reported as progress."""

    def __init__(self, folder: Path, report: Report, files: Sequence[str] = ()) -> None:
        self._report = report
        self._files: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name in files or weight_files(folder):
            path = path_inside(folder, name, folder / INDEX_NAME)
            with _open_safetensors(path) as file:
                for key in file.keys():  # noqa: SIM118 - not a dict
                    self._files[key] = path
                    self.shapes[key] = tuple(file.get_slice(key).get_shape())
        self._unread_sizes = {key: math.prod(shape) for key, shape in self.shapes.items()}
        self.parameters = sum(self._unread_sizes.values())

    def __contains__(self, name: str) -> bool:
        return name in self.shapes

    def get(self, name: str) -> NDArray[Any] | None:
        return self[name] if name in self.shapes else None

    def __getitem__(self, name: str) -> NDArray[Any]:
        """Reads a tensor in its stored dtype."""
        self._unread_sizes.pop(name, None)
        done = self.parameters - sum(self._unread_sizes.values())
        self._report(Progress(phase="converting", done=done, total=self.parameters))
        # The file is reopened for each tensor, so that its mapped pages do not pile up in memory.
        with _open_safetensors(self._files[name]) as file:
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor


@contextmanager
def _open_safetensors(path: Path) -> Iterator[Any]:
    require_file(path)
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None
