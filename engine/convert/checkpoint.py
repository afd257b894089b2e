"""Weights in safetensors files, read one tensor at a time."""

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
from engine.sources.description import inside, require_file
from engine.sources.shards import INDEX_NAME, weight_files


class Checkpoint:
    def __init__(self, folder: Path, report: Report, files: Sequence[str] = ()) -> None:
        self._folder = folder
        self._report = report
        self._files: dict[str, Path] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self._read: set[str] = set()
        for name in files or weight_files(folder):
            path = inside(folder, name, folder / INDEX_NAME)
            with _opened(path) as file:
                for key in file.keys():  # noqa: SIM118 - not a dict
                    self._files[key] = path
                    self.shapes[key] = tuple(file.get_slice(key).get_shape())
        self._sizes = {key: math.prod(shape) for key, shape in self.shapes.items()}
        self.parameters = sum(self._sizes.values())

    def __contains__(self, name: str) -> bool:
        return name in self.shapes

    def get(self, name: str) -> NDArray[Any] | None:
        return self[name] if name in self.shapes else None

    def __getitem__(self, name: str) -> NDArray[Any]:
        """In the type that it is stored in."""
        if name not in self._files:
            raise InputError(f"The weights in {self._folder} lack {name}. Check that they belong to its config.json.")
        self._read.add(name)
        self._report(
            Progress(phase="converting", done=sum(map(self._sizes.__getitem__, self._read)), total=self.parameters)
        )
        # Opened each time, so that the file's pages do not pile up in our memory.
        with _opened(self._files[name]) as file:
            tensor: NDArray[Any] = file.get_tensor(name)
        return tensor


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    require_file(path)
    try:
        with safe_open(path, framework="numpy") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy or download it again.") from None
