"""What the server keeps for each browser tab. It outlives a reload, and its record outlives the app."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal, TypeVar
from uuid import uuid4

from engine import EngineError, InputError
from playground.backend.shared import Backend
from playground.store.tabs import TAB_ID, TabRecord, read_tab, record_from, stored_tabs, tidy_tabs, write_tab

# A reload on a busy machine takes this long at the most.
LEAVING_SECONDS = 15.0
_MAX_SESSIONS = 200


@dataclass(frozen=True)
class Button:
    """It sends the action of that name, with the text that it `takes` out of a field."""

    label: str
    action: str
    subject: object = ""
    way: str = ""
    takes: str = ""


class Refusal(InputError):
    """With the ways round it."""

    def __init__(self, message: str, *buttons: Button) -> None:
        super().__init__(message)
        self.buttons = buttons


@dataclass(frozen=True)
class Remark:
    """It stands in the view of its `place`, until the user does something else."""

    text: str
    kind: Literal["note", "offer", "warning", "error"] = "note"
    buttons: tuple[Button, ...] = ()
    place: str = "toast"


class SessionState:
    """A feature's state in one session, made when it is first asked for."""

    def __init__(self, session: Session) -> None:
        self.session, self.backend, self.host = session, session.backend, session.backend.host

    def remember(self) -> None:
        """Brings the session's record up to date."""

    def leave(self) -> None:
        """The tab has been closed."""


P = TypeVar("P", bound=SessionState)


class Session:
    """`page` names the load of the page that is connected through `screen`, from the address `origin`.

    `effects` wait to be carried out by its script. `actions` counts those that it has sent.
    """

    def __init__(self, sessions: Sessions, tab: str, record: TabRecord) -> None:
        self.sessions, self.backend, self.id, self.record = sessions, sessions.backend, tab, record
        self.fields = record.fields
        self.owner = (f"tab {uuid4().hex[:8]}",)
        self.page = self.origin = ""
        self.screen: object = None
        self.left_at, self.actions = 0.0, 0
        self.remark: Remark | None = None
        self.effects: list[tuple[str, str]] = []
        self.saved, self.save_error = record.heard, ""
        self._saved_as = ""
        self._parts: dict[type[SessionState], Any] = {}
        self._put_back: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def __getitem__(self, kind: type[P]) -> P:
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: P = self._parts[kind]
        return part

    def text(self, field: str) -> str:
        return str(self.fields.get(field, ""))

    def focus(self, selector: str) -> None:
        self.effects.append(("focus", selector))

    def put_back(self, field: str, text: str) -> None:
        """Before what the box holds, and before whatever is being typed there just now."""
        if text:
            self.fields[field] = _joined(text, self.text(field))
            self._put_back[field].append((max(time.time_ns() // 1000, self.stamp(field) + 1), text))

    def stamp(self, field: str) -> int:
        """That of the last text put back."""
        return next((stamp for stamp, _ in reversed(self._put_back.get(field, ()))), 0)

    def with_unseen(self, field: str, typed: str, seen: int) -> str:
        """What was typed into a box that had the stamp `seen`, behind all that has been put back since."""
        for stamp, text in self._put_back.get(field, ()):
            typed = _joined(text, typed) if stamp > seen else typed
        return typed

    def as_json(self) -> str:
        for part in list(self._parts.values()):
            part.remember()
        return self.record.as_json()

    def save(self) -> None:
        try:
            if (text := self.as_json()) != self._saved_as:
                write_tab(self.id, text)
            self._saved_as, self.saved, self.save_error = text, self.record.heard, ""
        except EngineError as error:
            self.save_error = str(error)

    def leave(self) -> None:
        for part in list(self._parts.values()):
            part.leave()


class Sessions:
    """Whoever acts on a session or draws it holds `lock`, since tabs share chats."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.lock = threading.RLock()
        self._by_tab: dict[str, Session] = {}
        tidy_tabs()

    def __getitem__(self, tab: str) -> Session:
        if not TAB_ID.fullmatch(tab):
            raise InputError("This tab is not known. Reload the page.")
        if tab not in self._by_tab:
            self._add(tab, read_tab(tab) or TabRecord())
        return self._by_tab[tab]

    def all(self) -> list[Session]:
        return list(self._by_tab.values())

    def connect(self, tab: str, page: str, *, is_reload: bool = False) -> Session:
        """A duplicated tab comes with the id of another that is open, and gets a copy of that one's session."""
        session = self[tab or self._to_resume()]
        if session.page not in ("", page) and not is_reload:
            session = self._add(uuid4().hex, record_from(session.as_json()))
        session.page = page
        return session

    def disconnect(self, session: Session) -> None:
        session.page, session.left_at = "", time.monotonic()
        session.save()
        timer = threading.Timer(LEAVING_SECONDS, self._leave, [session, session.left_at])
        timer.daemon = True
        timer.start()

    def save(self) -> None:
        with self.lock:
            self.backend.chats.save_unsaved()
            for session in self.all():
                if session.page or session.save_error:
                    session.save()

    def _to_resume(self) -> str:
        """The first tab goes on where the last one ended. A further one does so only to bring back unsent text."""
        is_first = not any(session.page for session in self.all())
        closed = sorted((one for one in self.all() if not one.page), key=lambda session: -session.left_at)
        for tab in (*(session.id for session in closed), *(tab for tab in stored_tabs() if tab not in self._by_tab)):
            record = self._by_tab[tab].record if tab in self._by_tab else read_tab(tab)
            if record and (is_first or record.has_unsent_text):
                return tab
        return uuid4().hex

    def _add(self, tab: str, record: TabRecord) -> Session:
        closed = [session for session in self.all() if not (session.page or session.save_error)]
        if len(self._by_tab) >= _MAX_SESSIONS and closed:
            del self._by_tab[min(closed, key=lambda session: session.left_at).id]
        session = self._by_tab[tab] = Session(self, tab, record)
        return session

    def _leave(self, session: Session, left_at: float) -> None:
        with self.lock:
            if not session.page and session.left_at == left_at:
                session.leave()


def _joined(first: str, second: str) -> str:
    return "\n".join(filter(None, [first, second]))
