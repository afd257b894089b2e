"""Lists and deletes the downloads and conversions in the data folder. No other model files are ever deleted."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine.core.errors import EngineError, InputError
from engine.core.storage import long_path
from engine.sources.source import (
    DOWNLOAD_NAME,
    LISTING_NAME,
    MANIFEST_NAME,
    UNFINISHED_NAME,
    Listing,
    Manifest,
    models_folder,
    store_name,
)


@dataclass(frozen=True)
class StoredModel:
    """A download or conversion in the data folder. Only a finished conversion has a `precision`."""

    path: Path
    size: int
    source: str
    kind: str  # For display only.
    is_complete: bool
    precision: str = ""

    @property
    def key(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"


def stored_models() -> list[StoredModel]:
    return [_read_stored(path) for path in sorted(models_folder().glob("*/*")) if path.is_dir()]


def is_on_disk(repo: str) -> bool:
    return any(item.is_complete and item.path.parent.name == store_name(repo) for item in stored_models())


def delete_stored(key: str, in_use: Path | None) -> None:
    item = next((item for item in stored_models() if item.key == key), None)
    if item is None:
        return
    if in_use and in_use.resolve().is_relative_to(item.path.resolve()):
        raise InputError(f"{item.source} is loaded from these files. Unload it or open another model first.")
    try:
        # Renamed first, so that an interrupted deletion leaves nothing that looks complete.
        renamed = item.path.rename(item.path.with_name(f".{item.path.name.lstrip('.')}.deleted"))
        shutil.rmtree(long_path(renamed))
        # The listing pins the revision, so it is deleted only with the last download or conversion.
        if not any(path.is_dir() for path in item.path.parent.iterdir()):
            shutil.rmtree(item.path.parent)
    except OSError as error:
        raise EngineError(f"Cannot delete {item.path}: {error.strerror}. Close whatever is using it.") from error


def _read_stored(path: Path) -> StoredModel:
    size = _folder_size(path)
    with suppress(InputError):
        if path.name == DOWNLOAD_NAME:
            listing = Listing.from_file(path.parent / LISTING_NAME)
            is_complete = _is_complete_download(path, listing)
            return StoredModel(path, size, listing.repo, "download" if is_complete else "partial download", is_complete)
        if not path.name.startswith("."):
            manifest = Manifest.from_file(path / MANIFEST_NAME)
            kind = f"converted to {manifest.precision} for {manifest.provider}"
            return StoredModel(path, size, manifest.source, kind, is_complete=True, precision=manifest.precision)
    return StoredModel(path, size, path.parent.name, "unfinished", is_complete=False)


def _is_complete_download(download: Path, listing: Listing) -> bool:
    """Returns whether a download has finished and includes weights. Inspecting a model fetches only its configs."""
    weights = (long_path(download) / name for name in listing.files if name.endswith((".safetensors", ".onnx")))
    return not (download / UNFINISHED_NAME).exists() and any(path.is_file() for path in weights)


def _folder_size(folder: Path) -> int:
    total = 0
    with suppress(OSError):  # A running download may be renaming its files.
        for path in long_path(folder).rglob("*"):
            total += path.stat().st_size if path.is_file() else 0
    return total
