"""The places that a model's files come from, and the layout of their downloads and conversions in the data folder."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from pydantic import Field

from engine.core.errors import EngineError
from engine.core.parsing.validation import Section
from engine.core.requests.events import Progress, Report
from engine.core.storage import home, lock_folder

# A source's `store` folder contains the repo's file listing, the download, and conversions that each have a manifest.
LISTING_NAME = "listing.json"
DOWNLOAD_NAME = "download"
MANIFEST_NAME = "conversion.json"
# This file marks a download in which some requested files are still missing.
UNFINISHED_NAME = ".unfinished"
# Deep enough for repo/device/build/onnx/file, and bounded in case someone names a whole disk.
_MAX_DEPTH = 4
_MAX_FOLDERS = 2000


class Listing(Section):
    """A Hub repo's files and their sizes at one revision, as saved in listing.json."""

    format: int = 1
    repo: str
    revision: str
    files: dict[str, int]


class Calibration(Section):
    """What a conversion's rounding was fitted to: general text, and `cases` cases of `source`."""

    source: str
    cases: int
    tokens: int
    eight_bit: tuple[str, ...]  # The matrices that were given 8 bits.


class Manifest(Section):
    """A conversion's record of itself. `checksums` has the SHA-256 of its ONNX files, by name, unless it is older."""

    source: str
    precision: str
    provider: str
    checksums: dict[str, str] = Field(default_factory=dict)
    calibration: Calibration | None = None


class RepoChangedError(EngineError):
    """The Hub no longer has a repo's pinned revision. The current one is now pinned, so opening again will work."""


def models_folder() -> Path:
    return home() / "models"


def store_name(place: Path | str) -> str:
    """Returns the name of the subfolder in which the app keeps downloads and conversions of a folder or Hub repo."""
    if isinstance(place, str):
        return place.lower().replace("/", "--")
    readable = re.sub(r"[^\w.-]", "_", place.resolve().name)[:40]
    return f"{readable}-{_short_hash(str(place.resolve()))}"


def is_download_unfinished(repo: str) -> bool:
    """Returns whether the data folder has a download of `repo` that was started and has not finished."""
    return (models_folder() / store_name(repo) / DOWNLOAD_NAME / UNFINISHED_NAME).is_file()


def lock_visibly(folder: Path, report: Report, activity: str) -> AbstractContextManager[None]:
    """Locks `folder`, and reports any wait for another process, which is busy with `activity` ("downloading X")."""
    return lock_folder(folder, lambda: report(Progress(phase="blocked", detail=activity)))


class Source(ABC):
    """A local folder or Hub repo of models. `files` maps paths to sizes, and `store` has downloads and conversions."""

    name: str
    root: Path
    store: Path
    files: Mapping[str, int]

    @abstractmethod
    def revision(self, names: Iterable[str]) -> str:
        """Returns a short id that changes whenever one of the named files changes."""

    @abstractmethod
    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        """Makes sure that the named files are under `root`, and that a download leaves `spare_bytes` of disk free."""


class LocalSource(Source):
    """A folder on this computer, which is never written to."""

    def __init__(self, root: Path, name: str = "") -> None:
        self.root = root.resolve()
        self.name = name or str(self.root)
        self.store = models_folder() / store_name(self.root)
        self.files = dict(_walk(self.root))

    def revision(self, names: Iterable[str]) -> str:
        return _short_hash(repr([(name, self.files[name], (self.root / name).stat().st_mtime_ns) for name in names]))

    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        """Does nothing, since the files are already on disk."""


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _walk(root: Path) -> Iterable[tuple[str, int]]:
    """Yields the relative path and size of each file under `root` that may be part of a model."""
    for count, (folder, subfolders, names) in enumerate(os.walk(root, followlinks=True)):
        relative = Path(folder).relative_to(root)
        if count == _MAX_FOLDERS:
            return
        visible = sorted(name for name in subfolders if not name.startswith("."))
        subfolders[:] = visible if len(relative.parts) < _MAX_DEPTH else []
        for name in names:
            path = Path(folder, name)
            if re.search(r"\.(json|jinja|safetensors|data)$|\.onnx", name) and path.is_file():
                yield (relative / name).as_posix(), path.stat().st_size
