"""Saves each browser tab's state in a JSON file. Changing the saved fields needs a new format and a migration."""

import hashlib
import json
import re
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from engine import InputError
from engine.core.chat.messages import Document
from engine.core.chat.pictures import Picture
from engine.core.storage import explain_write_errors, home, write_atomically
from playground.store.attachments import Attachment, attach_picture
from playground.store.migrations import migrate_tab

TAB_ID = re.compile(r"[0-9a-z-]{1,64}")
# The fields with text that must not be lost: the message box, an open editor, or a typed case.
_UNSENT_FIELD = re.compile(r"draft|edit-.*|item-\d+-prompt")
_MAX_TABS = 100
# A new file is not deleted, since another running app may not yet have saved the tab that refers to it.
_GRACE_SECONDS = 3600


@dataclass(frozen=True)
class TabFile:
    """An unsent attachment, saved under tabs/files at the path `place`. A document is saved as its text."""

    kind: Literal["picture", "document", "file"]
    name: str
    place: str
    notes: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return _files_folder() / self.place

    def attachment(self) -> Attachment:
        if not self.path.is_file():
            raise InputError(f"{self.name} is gone from the data folder. Remove the attachment, and attach it again.")
        return _read_attachment(self.path, self)


@dataclass
class TabRecord:
    """A browser tab's saved state. `fields` and `files` hold the value and the attachments of each input, by name."""

    format: Literal[2] = 2
    fields: dict[str, str | bool] = field(default_factory=dict)
    files: dict[str, list[TabFile]] = field(default_factory=dict)
    chat: str = ""  # The key of the open chat.
    turn: int = 0  # The number of that chat's last shown turn.
    preset: str = ""
    started_with: str = ""  # The preset that the app was started with.
    overrides: dict[str, Any] = field(default_factory=dict)
    client: str = ""
    heard: int = 0  # The number of the last message received from the browser's `client`.

    @property
    def has_unsent_text(self) -> bool:
        is_typed = any(value for name, value in self.fields.items() if _UNSENT_FIELD.fullmatch(name))
        return is_typed or bool(self.files.get("draft"))

    def as_json(self) -> str:
        return json.dumps(vars(self), default=asdict)


_RECORD = TypeAdapter(TabRecord)


def parse_tab_record(text: str) -> TabRecord:
    """Parses a browser tab's saved JSON, in the current or an older format. Raises ValueError if it is invalid."""
    return _RECORD.validate_python(migrate_tab(json.loads(text)))


def read_tab(tab: str) -> TabRecord | None:
    with suppress(OSError, ValueError):
        return parse_tab_record(_tab_file(tab).read_text(encoding="utf-8"))
    return None


def write_tab(tab: str, text: str) -> None:
    write_atomically(_tab_file(tab), text)


def stored_tabs() -> list[str]:
    """Returns the ids of the browser tabs whose state is saved on disk, most recently used first."""
    with suppress(OSError):
        files = sorted(_tabs_folder().glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)
        return [path.stem for path in files if TAB_ID.fullmatch(path.stem)]
    return []


def store_attachment(attachment: Attachment) -> TabFile:
    part = attachment.part
    if isinstance(part, Picture):
        return TabFile("picture", part.name, _store(part.data, "picture"))
    return TabFile("document", part.name, _store(part.text.encode(errors="replace"), "text"), attachment.notes)


def store_file(path: Path) -> TabFile:
    return TabFile("file", path.name, _store(path.read_bytes(), path.name))


def store_text(text: str, name: str) -> TabFile:
    return TabFile("file", name, _store(text.encode(), name))


def prune_tabs() -> None:
    """Deletes saved browser tabs beyond the latest 100, unless they have unsent text, and then unused attachments."""
    in_use: set[Path] = set()
    with suppress(OSError):
        for age, tab in enumerate(stored_tabs()):
            record = read_tab(tab) or TabRecord()
            if age < _MAX_TABS or record.has_unsent_text:
                in_use |= {file.path.parent for files in record.files.values() for file in files}
            else:
                _tab_file(tab).unlink()
        for folder in _files_folder().glob("*"):
            if folder not in in_use and folder.stat().st_mtime < time.time() - _GRACE_SECONDS:
                shutil.rmtree(folder)


def _store(data: bytes, name: str) -> str:
    """Writes `data` to a folder named after its hash, and returns the file's path relative to tabs/files."""
    path = _files_folder() / hashlib.sha256(data).hexdigest()[:24] / name
    partial = path.with_name(".partial")
    with explain_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(data)
        partial.replace(path)
    return path.relative_to(_files_folder()).as_posix()


@lru_cache(maxsize=40)
def _read_attachment(path: Path, file: TabFile) -> Attachment:
    if file.kind == "picture":
        return attach_picture(path, file.name)
    return Attachment(Document(file.name, path.read_bytes().decode(errors="replace")), notes=file.notes)


def _tabs_folder() -> Path:
    return home() / "tabs"


def _files_folder() -> Path:
    return _tabs_folder() / "files"


def _tab_file(tab: str) -> Path:
    return _tabs_folder() / f"{tab}.json"
