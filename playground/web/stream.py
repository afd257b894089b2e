"""The WebSocket of a browser tab: the user's edits and button presses come in, in order, and page updates go out.

An update ("frame") holds the HTML and input values that changed since the last one. Frames bypass Gradio's own
updates, which cost the browser enough to halve the model's speed on two cores.
"""

import asyncio
import json
import logging
import os
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from typing import Any

from pydantic import BaseModel, StrictBool
from starlette.websockets import WebSocket, WebSocketDisconnect

from engine.core.errors import InputError, as_engine_error
from engine.core.tokens import common_prefix_length
from playground.backend.json_limit import MAX_JSON_VALUES, require_few_values
from playground.web.feature import TABS_FIELD, Action, Content, Feature, Value, View, panel_field
from playground.web.session import ActionError, Alert, Sessions
from playground.web.templates import parts

STREAM_PATH = "/page/stream"
_log = logging.getLogger(__name__)
_SILENT = logging.Logger("silent", logging.CRITICAL)
# On two cores the browser and the model compete for time, so frames are sent less often there.
_LIVE_SECONDS = 0.12 if (os.cpu_count() or 1) > 2 else 0.25
_IDLE_SECONDS = 1.0
_FIRST_TAB = "Chat"
_SAVE_SECONDS = 0.5
# Live views that are slow to render are rendered less often, so that they take at most this share of a core.
_RENDER_SHARE = 0.04


class Hello(BaseModel):
    """The browser's first WebSocket message. `page` identifies this page load, and `client` its message numbering."""

    tab: str
    client: str
    page: str
    is_reload: bool = False
    origin: str = ""


class BrowserMessage(BaseModel):
    """A WebSocket message from the browser: an edit of the input `field`, a button press (`action`), or both."""

    number: int
    field: str = ""
    value: StrictBool | str = ""
    stamp: int = 0  # The field's `Session.stamp` as the browser last saw it.
    action: str = ""
    subject: str = ""
    text: str = ""
    workaround: str = ""


class PageConnection:
    """The server's end of a browser tab's WebSocket. It applies incoming messages and tracks what the browser has."""

    def __init__(self, page: Feature, sessions: Sessions, hello: Hello) -> None:
        self._page, self._sessions, self._client = page, sessions, hello.client
        self._changes = sessions.backend.host.runner.changes
        with sessions.lock:
            self.session = session = sessions.connect(hello.tab, hello.page, is_reload=hello.is_reload)
            session.connection, session.origin = self, hello.origin
            if session.record.client != hello.client:
                session.record.client, session.record.heard = hello.client, 0
                session.saved.count_from_zero()
        self._views: dict[str, Content] = {}
        self._keys: dict[str, object] = {}
        self._fields: dict[str, tuple[Value, int]] = {}
        self._counts: dict[str, object] = {}
        self._failed: set[str] = set()
        self._rendered_for: object = None
        self._saved_for: object = None
        self._rendered_at = self._saved_at = 0.0
        self._model = sessions.backend.host.model

    @property
    def is_current(self) -> bool:
        """Whether this is still the browser tab's active connection. A page reload or a reconnect replaces it."""
        return self.session.connection is self

    def receive(self, incoming: BrowserMessage) -> None:
        """Applies the user's edit or button press. A message that the browser resends after reconnecting is ignored."""
        # A new connection may resend a message that the old one is still handling.
        with self.session.receiving:
            if incoming.number > self.session.record.heard and self.is_current:
                self._handle(incoming)

    def _handle(self, incoming: BrowserMessage) -> None:
        session, handler = self.session, self._page.handlers.get(incoming.action)
        action = Action(incoming.action, incoming.subject, incoming.text, incoming.workaround, incoming.field)
        try:
            with nullcontext() if handler and handler.is_slow else self._sessions.lock:
                if incoming.field:
                    self._edit(incoming)
                if handler:
                    session.alert, session.actions = None, session.actions + 1
                    handler.run(session, action)
                elif incoming.action:
                    raise InputError(f"The server has no action {incoming.action!r}. Reload the page.")
        except Exception as failure:  # Whatever went wrong, the user is told and keeps their text.
            with self._sessions.lock:
                session.restore_text(incoming.field, incoming.text if incoming.field else "")
                buttons = failure.buttons if isinstance(failure, ActionError) else ()
                place = handler.place if handler else "toast"
                session.alert = Alert(str(as_engine_error(failure, _log)), "error", buttons, place)
        with self._sessions.lock:
            if session.record.client == self._client:
                session.record.heard = incoming.number
            if handler:
                session.save()
        self._changes.notify()

    def frame(self) -> dict[str, Any]:
        """Returns the next update for the browser: changed HTML, changed input values and queued commands, or {}."""
        session, backend, now = self.session, self._sessions.backend, time.monotonic()
        with self._sessions.lock:
            state = (self._changes.count, backend.chats.version)
            is_full = state != self._rendered_for or now > self._rendered_at + _IDLE_SECONDS
            frame: dict[str, Any] = {}
            shown = self._shown_places()
            if is_full:
                self._rendered_for, self._rendered_at = state, now
                backend.chats.reload_external_changes()
                if self._model is not backend.host.model and session.alert and session.alert.kind == "error":
                    session.alert = None
                self._model = backend.host.model
                for tab, watch in self._page.watches:
                    if tab in shown:
                        watch(session)
                frame["fields"] = self._changed_fields()
            frame["views"] = {
                name: patch
                for name, view in self._page.views.items()
                if (is_full or view.is_live) and (not view.tabs or not shown.isdisjoint(view.tabs))
                if (patch := self._patch(name, view)) is not None
            }
            frame["effects"], session.effects = session.effects, []
            counts = {"tab": session.id, "received": session.record.heard, "saved": session.saved.heard}
            frame = {name: content for name, content in frame.items() if content}
            if frame or counts != self._counts:
                frame |= counts
            self._counts = counts
            return frame

    def save(self) -> None:
        """Saves the browser tab's state, at most twice a second. The browser keeps each edit until told it is saved."""
        if time.monotonic() > self._saved_at + _SAVE_SECONDS and self._saved_for != self._rendered_for:
            with self._sessions.lock:
                self.session.save()
            self._saved_at, self._saved_for = time.monotonic(), self._rendered_for

    def close(self, unread: Sequence[BrowserMessage] = ()) -> None:
        for incoming in unread:
            self.receive(incoming)
        with self._sessions.lock:
            if self.is_current:
                self._sessions.disconnect(self.session)

    def _shown_places(self) -> set[str]:
        """Returns the name of the selected tab, such as "Config", and that of its panel, such as "Config/Board"."""
        tab = self.session.text(TABS_FIELD) or _FIRST_TAB
        return {tab, f"{tab}/{self.session.text(panel_field(tab)) or self._page.defaults.get(panel_field(tab))}"}

    def _edit(self, incoming: BrowserMessage) -> None:
        session, name, value = self.session, incoming.field, incoming.value
        self._fields[name] = (value, incoming.stamp)
        if isinstance(value, str):
            value = session.with_restored_text(name, value, incoming.stamp)
        # An alert stays while the user edits the message, and also across tabs unless it is a toast.
        if session.alert and name != "draft" and (name != TABS_FIELD or session.alert.place == "toast"):
            session.alert = None
        if edit := self._page.edits.get(name):
            edit(session, name, value)
        else:
            session.fields[name] = value

    def _changed_fields(self) -> dict[str, tuple[Value, int] | None]:
        session = self.session
        values = {name: value for show in self._page.shows for name, value in show(session).items()}
        values = {TABS_FIELD: _FIRST_TAB, **self._page.defaults, **session.fields, **values}
        before, after = self._fields, {name: (value, session.stamp(name)) for name, value in values.items()}
        self._fields = after
        return {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}

    def _patch(self, name: str, view: View) -> str | tuple[int, int, Sequence[str]] | None:
        try:
            if view.key:
                key = view.key(self.session)
                if name in self._keys and self._keys[name] == key:
                    return None
                self._keys[name] = key
            content = view.render(self.session)
        except Exception as failure:  # One view's failure leaves the others working, and is logged once.
            error = as_engine_error(failure, _SILENT if name in self._failed else _log)
            self._failed.add(name)
            content = parts.notice(str(error), "error")
        before, self._views[name] = self._views.get(name), content
        if before == content:
            return None
        return content if isinstance(content, str) else _splice(before if isinstance(before, list) else [], content)


def _splice(before: list[str], after: list[str]) -> tuple[int, int, Sequence[str]]:
    """Returns how many items two lists share at their start and at their end, and the items of `after` in between."""
    start = common_prefix_length(before, after)
    end = common_prefix_length(before[start:][::-1], after[start:][::-1])
    return start, end, after[start : len(after) - end]


async def _receive_json(socket: WebSocket) -> Any:
    """Returns the browser's next message. Raises ValueError if it is not JSON, or has too many values."""
    text = await socket.receive_text()
    if len(text) > MAX_JSON_VALUES:
        await asyncio.to_thread(require_few_values, text.encode(errors="replace"))
    return json.loads(text)


async def serve_stream(socket: WebSocket, page: Feature, sessions: Sessions) -> None:
    await socket.accept()
    loop, woken, unread = asyncio.get_running_loop(), asyncio.Event(), list[BrowserMessage]()
    runner = sessions.backend.host.runner

    def wake() -> None:
        with suppress(RuntimeError):  # The server has ended.
            loop.call_soon_threadsafe(woken.set)

    async def listen() -> None:
        with suppress(WebSocketDisconnect, ValueError, KeyError):
            while True:
                unread.append(BrowserMessage.model_validate(await _receive_json(socket)))
                woken.set()
        woken.set()

    def step(connection: PageConnection, batch: Sequence[BrowserMessage]) -> tuple[str, float]:
        for incoming in batch:
            connection.receive(incoming)
        began = time.thread_time()
        frame = connection.frame()
        took = time.thread_time() - began
        if not batch:
            connection.save()
        return json.dumps(frame) if frame else "", took

    try:
        hello = Hello.model_validate(await _receive_json(socket))
        connection = await asyncio.to_thread(PageConnection, page, sessions, hello)
    except (WebSocketDisconnect, ValueError, KeyError):
        return
    listening = asyncio.create_task(listen())
    try:
        with runner.changes.subscribed(wake), suppress(WebSocketDisconnect, RuntimeError):
            while connection.is_current and (unread or not listening.done()):
                woken.clear()
                batch, unread[:] = list(unread), []
                frame, took = await asyncio.to_thread(step, connection, batch)
                if frame and not listening.done():
                    await socket.send_text(frame)
                pause = max(_LIVE_SECONDS, took / _RENDER_SHARE) if runner.running() or batch else _IDLE_SECONDS
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(pause, _IDLE_SECONDS)):
                        await woken.wait()
            await socket.close()
    finally:
        listening.cancel()
        await asyncio.to_thread(connection.close, unread)
