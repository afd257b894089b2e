"""What a browser tab has open, typed and attached, in a file of its own. A change here needs a new format version."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from engine import InputError
from engine.core.chat.messages import Document
from engine.core.chat.pictures import Picture
from engine.core.storage import home, write_whole, writing
from playground.store.attachments import Attachment, attach_picture

TAB_ID = re.compile(r"[0-9a-z-]{1,64}")
# A message, an open editor, or a typed case.
_UNSENT = re.compile(r"draft|edit-.*|item-\d+-prompt")
_TABS_KEPT = 100
# Another app may have kept a file, and not yet saved the tab that names it.
_YOUNG_SECONDS = 3600


@dataclass(frozen=True)
class KeptFile:
    """`place` is its path within the folder of kept files. A document is kept as the text that was read from it."""

    kind: Literal["picture", "document", "file"]
    name: str
    place: str
    notes: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return _files() / self.place

    def attachment(self) -> Attachment:
        if not self.path.is_file():
            raise InputError(f"{self.name} is gone from the data folder. Remove it here, and attach it again.")
        return _read_attachment(self.path, self)


@dataclass
class TabRecord:
    """`fields` has what is typed in each box, and `files` what is attached to it. `turn` is the one on show in `chat`.

    `started_with` is the preset that the app was started with. The last message that is part of this record is number
    `heard` of the browser's `client`.
    """

    format: Literal[1] = 1
    fields: dict[str, str | bool] = field(default_factory=dict)
    files: dict[str, list[KeptFile]] = field(default_factory=dict)
    chat: str = ""
    turn: int = 0
    preset: str = ""
    started_with: str = ""
    overrides: dict[str, Any] = field(default_factory=dict)
    client: str = ""
    heard: int = 0

    @property
    def has_unsent_text(self) -> bool:
        is_typed = any(value for name, value in self.fields.items() if _UNSENT.fullmatch(name))
        return is_typed or bool(self.files.get("draft"))

    def as_json(self) -> str:
        return json.dumps(vars(self), default=asdict)


_RECORD = TypeAdapter(TabRecord)


def record_from(text: str) -> TabRecord:
    return _RECORD.validate_python(json.loads(text))


def read_tab(tab: str) -> TabRecord | None:
    with suppress(OSError, ValueError):
        return record_from(_file(tab).read_text(encoding="utf-8"))
    return None


def write_tab(tab: str, text: str) -> None:
    write_whole(_file(tab), text)


def stored_tabs() -> list[str]:
    """The last used first."""
    with suppress(OSError):
        files = sorted(_folder().glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)
        return [path.stem for path in files if TAB_ID.fullmatch(path.stem)]
    return []


def keep_attachment(attachment: Attachment) -> KeptFile:
    part = attachment.part
    if isinstance(part, Picture):
        return KeptFile("picture", part.name, _keep(part.data, "picture"))
    return KeptFile("document", part.name, _keep(part.text.encode(errors="replace"), "text"), attachment.notes)


def keep_file(path: Path) -> KeptFile:
    return KeptFile("file", path.name, _keep(path.read_bytes(), path.name))


def keep_text(text: str, name: str) -> KeptFile:
    return KeptFile("file", name, _keep(text.encode(), name))


def tidy_tabs(open_tabs: Collection[str] = ()) -> None:
    """Removes the oldest tabs that hold nothing unsent, and the files that no tab names."""
    named: set[Path] = set()
    with suppress(OSError):
        for age, tab in enumerate(stored_tabs()):
            record = read_tab(tab) or TabRecord()
            if age < _TABS_KEPT or tab in open_tabs or record.has_unsent_text:
                named |= {file.path.parent for files in record.files.values() for file in files}
            else:
                _file(tab).unlink()
        for folder in _files().glob("*"):
            if folder not in named and folder.stat().st_mtime < time.time() - _YOUNG_SECONDS:
                shutil.rmtree(folder)


def _keep(data: bytes, name: str) -> str:
    path = _files() / hashlib.sha256(data).hexdigest()[:24] / name
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        (partial := path.with_name(".partial")).write_bytes(data)
        partial.replace(path)
    return path.relative_to(_files()).as_posix()


@lru_cache(maxsize=40)
def _read_attachment(path: Path, file: KeptFile) -> Attachment:
    if file.kind == "picture":
        return attach_picture(path, file.name)
    return Attachment(Document(file.name, path.read_bytes().decode(errors="replace")), notes=file.notes)


def _folder() -> Path:
    return home() / "tabs"


def _files() -> Path:
    return _folder() / "files"


def _file(tab: str) -> Path:
    return _folder() / f"{tab}.json"
