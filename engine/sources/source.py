"""Where a model's files come from."""

import hashlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path

from engine.core.parsing.validation import Section
from engine.core.requests.events import Report
from engine.core.storage import home
from engine.sources.genai import CONFIG_NAME

# What a Source's own folder holds: the repo's file list, the download, and conversions that each have a manifest.
LISTING_NAME = "listing.json"
DOWNLOAD_NAME = "download"
MANIFEST_NAME = "conversion.json"
# In a download, while files that were asked for are missing.
UNFINISHED_NAME = ".unfinished"
# Deep enough for repo/device/build/onnx/file, and bounded in case someone names a whole disk.
_MAX_DEPTH = 4
_MAX_FOLDERS = 2000


class Listing(Section):
    """A repo's files with their sizes, at one revision."""

    format: int = 1
    repo: str
    revision: str
    files: dict[str, int]


class Manifest(Section):
    source: str
    precision: str
    provider: str


def models_folder() -> Path:
    return home() / "models"


def store_name(place: Path | str) -> str:
    """Of our own folder for what is made from a user's folder or a Hub repo."""
    if isinstance(place, str):
        return place.lower().replace("/", "--")
    readable = re.sub(r"[^\w.-]", "_", place.resolve().name)[:40]
    return f"{readable}-{_short_hash(str(place.resolve()))}"


class Source(ABC):
    """A tree of files with their sizes. `store` is our own folder for what is made from it."""

    name: str
    root: Path
    store: Path
    files: Mapping[str, int]

    @abstractmethod
    def revision(self, names: Iterable[str]) -> str:
        """Changes when one of these files does."""

    @abstractmethod
    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        """Makes sure that these files are under `root`, with room for `spare_bytes` more."""


class LocalSource(Source):
    """A user's folder, which is only ever read."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.name = str(self.root)
        self.store = models_folder() / store_name(self.root)
        self.files = dict(_walk(self.root))

    def revision(self, names: Iterable[str]) -> str:
        return _short_hash(repr([(name, self.files[name], (self.root / name).stat().st_mtime_ns) for name in names]))

    def fetch(self, names: Iterable[str], report: Report, spare_bytes: int = 0) -> None:
        """They are there already."""


def _short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _walk(root: Path) -> Iterable[tuple[str, int]]:
    for count, (folder, subfolders, names) in enumerate(os.walk(root, followlinks=True)):
        relative = Path(folder).relative_to(root)
        if count == _MAX_FOLDERS:
            return
        visible = sorted(name for name in subfolders if not name.startswith("."))
        subfolders[:] = visible if len(relative.parts) < _MAX_DEPTH else []
        for name in names:
            if name == CONFIG_NAME or re.search(r"\.(json|jinja|safetensors|data)$|\.onnx", name):
                path = Path(folder, name)
                if path.is_file():
                    yield (relative / name).as_posix(), path.stat().st_size
