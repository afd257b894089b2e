"""Saves each browser tab's state in a JSON file. Changing the saved fields needs a new format and a migration."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from pydantic import TypeAdapter

from engine import EngineError, InputError
from engine.core.chat.messages import Document
from engine.core.chat.pictures import Picture
from engine.core.notices import Notice
from engine.core.storage import Claim, home, write_atomically
from playground.store.attachments import Attachment, attach_picture
from playground.store.migrations import migrate_tab
from playground.store.saver import Saveable, Saver

TAB_ID = re.compile(r"[0-9a-z-]{1,64}")
# The fields with text that must not be lost: the message box, an open editor, or a typed case.
_UNSENT_FIELD = re.compile(r"draft|edit-.*|item-\d+-prompt")
# Finds the folders of attachments in a tab's JSON, even if that is damaged or in a newer format.
_FILE_FOLDER = re.compile(r'"([0-9a-f]{24})/')
# The entry of `TabRecord.files` that has the prompts pinned to the board.
PINS = "pins"
_MAX_TABS = 100
# A new file is not deleted, since another running app may not yet have saved the tab that refers to it.
_GRACE_SECONDS = 60


@dataclass(frozen=True)
class TabFile:
    """An unsent attachment, saved under tabs/files at the path `place`. A document is saved as its text."""

    kind: Literal["picture", "document", "file"]
    name: str
    place: str
    notices: tuple[Notice, ...] = ()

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

    format: Literal[3] = 3
    fields: dict[str, str | bool] = field(default_factory=dict)
    files: dict[str, list[TabFile]] = field(default_factory=dict)
    chat: str = ""  # The key of the open chat.
    turn: int = 0  # The number of that chat's last shown turn.
    bench_chat: str = ""  # The key under which the Config tab's prompt is stored.
    bench_turn: int = 0  # The number of the reply that the Config tab shows.
    preset: str = ""
    started_with: str = ""  # The preset that the app was started with.
    overrides: dict[str, Any] = field(default_factory=dict)
    client: str = ""
    heard: int = 0  # The number of the last message received from the browser's `client`.

    @property
    def has_unsent_text(self) -> bool:
        is_typed = any(value for name, value in self.fields.items() if _UNSENT_FIELD.fullmatch(name))
        return is_typed or bool(self.files.get("draft") or self.files.get(PINS))

    def as_json(self) -> str:
        return json.dumps(vars(self), default=asdict)


_RECORD = TypeAdapter(TabRecord)


def parse_tab_record(text: str) -> TabRecord:
    """Parses a browser tab's saved JSON, in the current or an older format. Raises ValueError if it is invalid."""
    return _RECORD.validate_python(migrate_tab(json.loads(text)))


class SavedTab(Saveable):
    """The file of one browser tab. While a tab is open, its app claims the file, and no other app writes to it.

    If another app has claimed or changed the file, this tab moves to a new `id`, so that neither loses anything.
    `heard` is the number of the browser's last message whose effect is on disk.
    """

    def __init__(self, saver: Saver, tab: str) -> None:
        super().__init__(saver)
        self.id = tab
        self._claim, self._is_open = Claim(_tab_file(tab)), False
        self._on_disk = self.text = _read_text(tab)
        self.heard = self._unsaved_heard = self.read().heard

    @property
    def label(self) -> str:
        return "a browser tab's unsent text and settings"

    def read(self) -> TabRecord:
        with suppress(ValueError):
            return parse_tab_record(self.text)
        return TabRecord()

    def count_from_zero(self) -> None:
        """Records that another browser has taken over the tab, and numbers its messages anew."""
        with self._lock:
            self.heard = self._unsaved_heard = 0

    def open(self) -> None:
        with self._lock, suppress(EngineError):  # The next write tries again, and reports any failure.
            self._is_open = True
            self._take_file()

    def close(self) -> None:
        with self._lock:
            self._is_open = False
            self.save()

    def update(self, record: TabRecord) -> None:
        with self._lock:
            self.text, self._unsaved_heard = record.as_json(), record.heard
            self.save()

    def _write(self) -> None:
        if self.text != self._on_disk:
            self._take_file()
            write_atomically(_tab_file(self.id), self.text)
            dropped = {*_FILE_FOLDER.findall(self._on_disk)} - {*_FILE_FOLDER.findall(self.text)}
            self._on_disk = self.text
            if dropped:
                _delete_unused_files(dropped, [tab.text for tab in self._saver.unsaved if isinstance(tab, SavedTab)])
        self.heard = self._unsaved_heard
        if not self._is_open:
            self._claim.release()

    def _take_file(self) -> None:
        while not self._claim.is_held and not (self._claim.take() and _read_text(self.id) in ("", self._on_disk)):
            self._claim.release()
            self.id, self._on_disk = uuid4().hex, ""
            self._claim = Claim(_tab_file(self.id))


def read_tab(tab: str) -> TabRecord | None:
    with suppress(ValueError):
        return parse_tab_record(_read_text(tab))
    return None


def is_open_elsewhere(tab: str) -> bool:
    return Claim(_tab_file(tab)).is_held_elsewhere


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
    return TabFile("document", part.name, _store(part.text.encode(errors="replace"), "text"), attachment.notices)


def store_file(path: Path) -> TabFile:
    return TabFile("file", path.name, _store(path.read_bytes(), path.name))


def store_text(text: str, name: str) -> TabFile:
    return TabFile("file", name, _store(text.encode(), name))


def prune_tabs() -> None:
    """Deletes saved browser tabs beyond the latest 100, unless they have unsent text, and then unused attachments."""
    with suppress(OSError):
        for tab in stored_tabs()[_MAX_TABS:]:
            # A file that cannot be read stays, since a newer release may have written it.
            if (record := read_tab(tab)) and not record.has_unsent_text and not is_open_elsewhere(tab):
                _tab_file(tab).unlink()
                Claim(_tab_file(tab)).release(for_good=True)
        folders = _files_folder().glob("*")
        _delete_unused_files(
            {folder.name for folder in folders if folder.stat().st_mtime < time.time() - _GRACE_SECONDS}
        )


def _delete_unused_files(folders: set[str], unsaved_tabs: Iterable[str] = ()) -> None:
    """Deletes these folders of attachments, except those that a tab's file, or the JSON of an unsaved tab, names."""
    with suppress(OSError):  # Nothing is deleted if a tab's file cannot be read.
        saved_tabs = (path.read_text(encoding="utf-8", errors="replace") for path in _tabs_folder().glob("*.json"))
        in_use = {folder for text in (*saved_tabs, *unsaved_tabs) for folder in _FILE_FOLDER.findall(text)}
        for folder in folders - in_use:
            shutil.rmtree(_files_folder() / folder, ignore_errors=True)


def _read_text(tab: str) -> str:
    with suppress(OSError):
        return _tab_file(tab).read_text(encoding="utf-8", errors="replace")
    return ""


def _store(data: bytes, name: str) -> str:
    """Writes `data` to a folder named after its hash, and returns the file's path relative to tabs/files."""
    path = _files_folder() / hashlib.sha256(data).hexdigest()[:24] / name
    write_atomically(path, data)
    return path.relative_to(_files_folder()).as_posix()


@lru_cache(maxsize=40)
def _read_attachment(path: Path, file: TabFile) -> Attachment:
    if file.kind == "picture":
        return attach_picture(path, file.name)
    return Attachment(Document(file.name, path.read_bytes().decode(errors="replace")), notices=file.notices)


def _tabs_folder() -> Path:
    return home() / "tabs"


def _files_folder() -> Path:
    return _tabs_folder() / "files"


def _tab_file(tab: str) -> Path:
    return _tabs_folder() / f"{tab}.json"
