"""The server's state for each browser tab. A session survives a reload, and its saved record survives a restart."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal, TypeVar, cast
from uuid import uuid4

from engine import EngineError, InputError
from playground.backend.shared import Backend
from playground.store.tabs import TAB_ID, TabRecord, parse_tab_record, prune_tabs, read_tab, stored_tabs, write_tab

# A tab counts as closed after this long without a connection. A reload on a busy machine takes less.
CLOSED_AFTER_SECONDS = 15.0
_MAX_SESSIONS = 200


@dataclass(frozen=True)
class Button:
    """A button on an alert. It sends `action` to the server, with the text of the field `takes` if one is named."""

    label: str
    action: str
    subject: object = ""
    workaround: str = ""
    takes: str = ""


class ActionError(InputError):
    def __init__(self, message: str, *buttons: Button) -> None:
        super().__init__(message)
        self.buttons = buttons


@dataclass(frozen=True)
class Alert:
    """A message to the user, shown in the view named `place` until the user's next action or edit."""

    text: str
    kind: Literal["note", "offer", "warning", "error"] = "note"
    buttons: tuple[Button, ...] = ()
    place: str = "toast"


class SessionState:
    """The base class for a feature's state in one session. `session[Subclass]` creates the state on first use."""

    def __init__(self, session: "Session") -> None:
        self.session, self.backend, self.host = session, session.backend, session.backend.host

    def update_record(self) -> None:
        """Copies this state into the session's record, just before the record is saved."""

    def leave(self) -> None:
        """Stops this state's work, after its browser tab has been closed."""


State = TypeVar("State", bound=SessionState)


class Session:
    """The state of one browser tab: its fields, its alert, and each feature's SessionState.

    `page` identifies the connected page load, and is empty while there is none. `origin` is the address that the
    browser uses. `effects` wait to be sent to the browser's script, and `actions` counts the actions received.
    """

    def __init__(self, sessions: "Sessions", tab: str, record: TabRecord) -> None:
        self.sessions, self.backend, self.id, self.record = sessions, sessions.backend, tab, record
        self.fields = record.fields
        self.owner = (f"tab {uuid4().hex[:8]}",)
        self.page = self.origin = ""
        self.connection: object = None
        self.left_at, self.actions = 0.0, 0
        self.alert: Alert | None = None
        self.effects: list[tuple[str, str]] = []
        self.saved, self.save_error = record.heard, ""
        self._saved_json = ""
        self._states: dict[type[SessionState], SessionState] = {}
        self._restored: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def __getitem__(self, kind: type[State]) -> State:
        if kind not in self._states:
            self._states[kind] = kind(self)
        return cast(State, self._states[kind])

    def text(self, field: str) -> str:
        return str(self.fields.get(field, ""))

    def focus(self, selector: str) -> None:
        self.effects.append(("focus", selector))

    def restore_text(self, field: str, text: str) -> None:
        """Puts text, such as a message that could not be sent, back into a field, before what is typed there."""
        if text:
            self.fields[field] = _joined(text, self.text(field))
            self._restored[field].append((max(time.time_ns() // 1000, self.stamp(field) + 1), text))

    def stamp(self, field: str) -> int:
        """Returns when `restore_text` last put text back into this field, in microseconds, or 0 if it never has."""
        return max((stamp for stamp, _ in self._restored.get(field, ())), default=0)

    def with_restored_text(self, field: str, typed: str, seen: int) -> str:
        """Returns `typed`, preceded by any text that was restored to the field after the time `seen`."""
        for stamp, text in self._restored.get(field, ()):
            typed = _joined(text, typed) if stamp > seen else typed
        return typed

    def as_json(self) -> str:
        for state in list(self._states.values()):
            state.update_record()
        return self.record.as_json()

    def save(self) -> None:
        try:
            if (text := self.as_json()) != self._saved_json:
                write_tab(self.id, text)
            self._saved_json, self.saved, self.save_error = text, self.record.heard, ""
        except EngineError as error:
            self.save_error = str(error)

    def leave(self) -> None:
        for state in list(self._states.values()):
            state.leave()


class Sessions:
    """All sessions by tab id. Hold `lock` while acting on or rendering any session, since tabs share chats."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.lock = threading.RLock()
        self._by_tab: dict[str, Session] = {}
        prune_tabs()

    def __getitem__(self, tab: str) -> Session:
        if not TAB_ID.fullmatch(tab):
            raise InputError("The server does not know this browser tab. Reload the page.")
        if tab not in self._by_tab:
            self._add(tab, read_tab(tab) or TabRecord())
        return self._by_tab[tab]

    def all(self) -> list[Session]:
        return list(self._by_tab.values())

    def connect(self, tab: str, page: str, *, is_reload: bool = False) -> Session:
        """Returns the session for a page load. A duplicated browser tab gets a copy of the original's session."""
        session = self[tab or self._id_for_new_tab()]
        if session.page not in ("", page) and not is_reload:
            session = self._add(uuid4().hex, parse_tab_record(session.as_json()))
        session.page = page
        return session

    def disconnect(self, session: Session) -> None:
        session.page, session.left_at = "", time.monotonic()
        session.save()
        timer = threading.Timer(CLOSED_AFTER_SECONDS, self._leave, [session, session.left_at])
        timer.daemon = True
        timer.start()

    def save(self) -> None:
        with self.lock:
            self.backend.chats.save_unsaved()
            for session in self.all():
                if session.page or session.save_error:
                    session.save()

    def _id_for_new_tab(self) -> str:
        """Returns a new tab's id. A lone tab resumes the last closed session; other tabs resume only unsent text."""
        is_first = not any(session.page for session in self.all())
        closed = sorted((session for session in self.all() if not session.page), key=lambda session: -session.left_at)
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
