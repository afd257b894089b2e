"""Lists and deletes the models in the data folder. No other model files are ever deleted."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from engine.core.errors import EngineError, InputError
from engine.core.storage import Claim, lock_folder, long_path
from engine.sources.checksums import changed_files
from engine.sources.genai import CONFIG_NAME
from engine.sources.source import (
    DOWNLOAD_NAME,
    LISTING_NAME,
    MANIFEST_NAME,
    UNFINISHED_NAME,
    Listing,
    LocalSource,
    Manifest,
    Source,
    models_folder,
    store_name,
)
from engine.sources.variants import checkpoint_files, graph_and_weights

# Serves a stored format: conversions that converter version 2 left on users' disks, in folders that end in "-v2".
# They give the same tokens as new conversions, and saved chats refer to them by fingerprint, so they stay in use.
OLDEST_USABLE_CONVERTER = 2
_READER = "reader"


@dataclass(frozen=True)
class StoredModel:
    """A download or conversion in the data folder. Only a finished conversion has a `precision` and a `provider`."""

    path: Path
    size: int
    source: str
    kind: str  # For display only.
    is_complete: bool  # Whether it has all of a model's weights.
    precision: str = ""
    provider: str = ""
    is_interrupted: bool = False
    spare_bytes: int = 0  # The part of a download that `free_checkpoint` would delete.

    @property
    def key(self) -> str:
        return f"{self.path.parent.name}/{self.path.name}"


def stored_models() -> list[StoredModel]:
    return [_read_stored(path) for path in sorted(models_folder().glob("*/*")) if path.is_dir()]


def is_on_disk(repo: str) -> bool:
    return any(item.is_complete and item.path.parent.name == store_name(repo) for item in stored_models())


def free_disk() -> int:
    """Returns how many bytes are free on the disk that downloads and conversions go to."""
    folder = models_folder()
    return shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free


@contextmanager
def reading_download(source: Source) -> Iterator[None]:
    """Keeps every app from deleting or freeing a repo's download during the block. Many may read it at once."""
    if isinstance(source, LocalSource):
        yield
        return
    claim = Claim(source.store / f"{_READER}-{uuid4().hex}")
    with lock_folder(source.store / _READER):
        claim.take()
    try:
        yield
    finally:
        claim.release(for_good=True)


def delete_stored(key: str, in_use: Path | None) -> None:
    if (item := _stored(key)) is None:
        return
    if in_use and in_use.resolve().is_relative_to(item.path.resolve()):
        raise InputError(f"{item.source} is loaded from these files. Unload it or open another model first.")
    with _explain_delete_errors(item.path):
        with _without_readers(item):
            # Renamed first, so that an interrupted deletion leaves nothing that looks complete.
            renamed = item.path.rename(item.path.with_name(f".{item.path.name.lstrip('.')}.deleted"))
        shutil.rmtree(long_path(renamed))
        # The listing pins the revision, so it is deleted only with the last download or conversion.
        if not any(path.is_dir() for path in item.path.parent.iterdir()):
            shutil.rmtree(item.path.parent)


def delete_own_model(folder: Path) -> None:
    """Deletes a trained or calibrated model in the data folder. Raises InputError while it is being trained."""
    if not (claim := Claim(folder)).take():
        raise InputError(f"{folder.name} is being trained. Stop that first.")
    with _explain_delete_errors(folder):
        shutil.rmtree(long_path(folder))
    claim.release(for_good=True)


def free_checkpoint(key: str) -> int:
    """Deletes the weights of a download's converted checkpoints, and returns how many bytes that freed.

    The listing and the configs stay, so the model still opens without a network, and from the same revision.
    """
    if (item := _stored(key)) is None or not item.spare_bytes:
        return 0
    spare = _spare_files(item.path, Listing.from_file(item.path.parent / LISTING_NAME))
    for conversion in spare:
        if changed_files(conversion, Manifest.from_file(conversion / MANIFEST_NAME).checksums):
            raise InputError(
                f"The conversion in {conversion} is damaged, so the checkpoint is still needed. "
                "Delete the conversion, and open the model again."
            )
    with _explain_delete_errors(item.path), _without_readers(item):
        for path in {path for paths in spare.values() for path in paths}:
            path.unlink(missing_ok=True)
    return item.spare_bytes


def _stored(key: str) -> StoredModel | None:
    return next((item for item in stored_models() if item.key == key), None)


@contextmanager
def _without_readers(item: StoredModel) -> Iterator[None]:
    """Lets no conversion start from the repo of `item` during the block. Raises InputError if one is running."""
    store = item.path.parent
    with lock_folder(store / _READER):
        names = (lock.name.removeprefix(".").removesuffix(".lock") for lock in store.glob(f".{_READER}-*.lock"))
        if any(Claim(store / name).is_held_elsewhere for name in names):
            raise InputError(f"{item.source} is being read for a conversion. Try again when that has finished.")
        yield


@contextmanager
def _explain_delete_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EngineError(f"Cannot delete {path}: {error.strerror}. Close whatever is using it.") from error


def _read_stored(path: Path) -> StoredModel:
    size = _folder_size(path)
    with suppress(InputError, OSError):
        if path.name == DOWNLOAD_NAME:
            listing = Listing.from_file(path.parent / LISTING_NAME)
            if (path / UNFINISHED_NAME).exists():
                return StoredModel(path, size, listing.repo, "partial download", False, is_interrupted=True)
            if not _has_weights(path, listing):
                return StoredModel(path, size, listing.repo, "configs", is_complete=False)
            spare = {file for files in _spare_files(path, listing).values() for file in files}
            spare_bytes = sum(file.stat().st_size for file in spare)
            return StoredModel(path, size, listing.repo, "download", is_complete=True, spare_bytes=spare_bytes)
        if not path.name.startswith("."):
            manifest = Manifest.from_file(path / MANIFEST_NAME)
            kind = f"converted to {manifest.precision} for {manifest.provider}"
            return StoredModel(path, size, manifest.source, kind, True, manifest.precision, manifest.provider)
    return StoredModel(path, size, path.parent.name, "unfinished", is_complete=False, is_interrupted=True)


def _has_weights(download: Path, listing: Listing) -> bool:
    """Returns whether a download has a model's weights. Inspecting a model fetches only its configs and graphs."""
    present = {name for name in listing.files if (long_path(download) / name).is_file()}
    graphs = (graph_and_weights(name, listing.files) for name in present if name.endswith(".onnx"))
    return any(name.endswith(".safetensors") for name in present) or any(map(present.issuperset, graphs))


def _spare_files(download: Path, listing: Listing) -> dict[Path, list[Path]]:
    """Maps each usable conversion of a download's revision to the weight files that it was made from.

    A file behind a link is left out, since it belongs to whoever made the link.
    """
    spare, root = {}, long_path(download.parent.resolve() / download.name)
    for conversion in download.parent.iterdir():
        made_by = re.fullmatch(rf"[^.].*-{re.escape(listing.revision[:8])}-v(\d+)", conversion.name)
        if made_by and int(made_by[1]) >= OLDEST_USABLE_CONVERTER and (conversion / CONFIG_NAME).is_file():
            with suppress(InputError):
                manifest = Manifest.from_file(conversion / MANIFEST_NAME)
                files = (
                    root / name for name in checkpoint_files(listing.files, "/".join(manifest.source.split("/")[2:]))
                )
                if manifest.checksums:  # Without them, nothing would show that the conversion is whole.
                    spare[conversion] = [file for file in files if file.is_file() and file.resolve() == file]
    return {} if download.is_symlink() else spare


def _folder_size(folder: Path) -> int:
    total = 0
    with suppress(OSError):  # A running download may be renaming its files.
        for path in long_path(folder).rglob("*"):
            total += path.stat().st_size if path.is_file() else 0
    return total
