"""The models that other programs have downloaded to this computer. They are opened where they lie."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from engine.core.errors import InputError
from engine.core.parsing.validation import Name, Section
from engine.sources.genai import CONFIG_NAME

# publisher/model/runtime/name at the most.
_MAX_DEPTH = 4
_UNFINISHED = "download.tmp"


@dataclass(frozen=True)
class Cached:
    folder: Path
    keeper: str


class _Service(Section):
    cache_directory_path: Name = ""


class _FoundryConfig(Section):
    service_settings: _Service = Field(default_factory=_Service)


def cached_folders() -> list[Cached]:
    """Folders that may hold a model. Whether it can chat is not looked at."""
    home, found = Path.home(), [Cached(folder, "Hugging Face") for folder in _snapshots()]
    roots = [*((root, "Foundry Local") for root in _foundry_roots(home)), (home / ".aitk/models", "Foundry Toolkit")]
    found += (Cached(folder, keeper) for root, keeper in roots for folder in _genai_folders(root, _MAX_DEPTH))
    return list(dict.fromkeys(found))


def folder_name(folder: Path) -> str:
    """A cache's last folder often names only a revision or a build."""
    if folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--"):
        return folder.parent.parent.name.removeprefix("models--").replace("--", "/", 1)
    is_foundrys = (folder / "inference_model.json").exists()
    is_bare = re.fullmatch(r"v\d+|(cpu|cuda|directml|gpu|webgpu)-(int|fp)\d+.*", folder.name)
    return folder.parent.name if is_foundrys and is_bare else folder.name


def hub_snapshot(repo: str) -> Path | None:
    return next((folder for folder in _snapshots() if folder_name(folder) == repo), None)


def _snapshots() -> Iterator[Path]:
    """Each repo's main revision, or else its newest. The Hub client is slow to import, and scans every file."""
    caches = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    hub = os.environ.get("HF_HUB_CACHE") or Path(os.environ.get("HF_HOME") or Path(caches, "huggingface"), "hub")
    for repo in sorted(Path(hub).expanduser().glob("models--*")):
        with suppress(OSError, ValueError):
            main = (repo / "refs/main").read_text("ascii").strip() if (repo / "refs/main").is_file() else ""
            yield max((repo / "snapshots").iterdir(), key=lambda path: (path.name == main, path.stat().st_mtime))


def _foundry_roots(home: Path) -> Iterator[Path]:
    """Its own cache, wherever that was moved, and that of each app that is built on its SDK."""
    yield from sorted(home.glob(".*/cache/models"))
    with suppress(InputError):
        config = _FoundryConfig.from_file(home / ".foundry/foundry.config.json", optional=True)
        if moved := config.service_settings.cache_directory_path:
            yield Path(moved)


def _genai_folders(folder: Path, depth: int) -> Iterator[Path]:
    with suppress(OSError):
        if (folder / _UNFINISHED).exists():
            return
        if (folder / CONFIG_NAME).is_file():
            yield folder
        elif depth:
            for inner in sorted(filter(Path.is_dir, folder.iterdir())):
                yield from _genai_folders(inner, depth - 1)
