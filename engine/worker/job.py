"""The two kinds of work in the model's queue, as their senders see them."""

import queue
import threading
from collections.abc import Iterator
from typing import Any

from engine.core.errors import EngineError
from engine.core.events import Notice, Progress
from engine.core.recording import AnyEvent
from engine.core.request import LoadOptions


class Job:
    """Iterate for its events. A reply whose worker had to be killed to stop it ends without a Finished."""

    def __init__(self) -> None:
        self.cancelled = threading.Event()
        self.result: Any = None
        self.ahead = 0
        self.ended = threading.Event()
        self._events: queue.SimpleQueue[AnyEvent | EngineError | None] = queue.SimpleQueue()

    def emit(self, event: AnyEvent) -> None:
        self._events.put(event)

    def end(self, error: EngineError | None = None) -> None:
        self._events.put(error)
        self.ended.set()

    def poll(self) -> Iterator[AnyEvent | None]:
        """The events that have come, without waiting for more. None is the end."""
        while not self._events.empty():
            item = self._events.get()
            if isinstance(item, EngineError):
                raise item
            yield item

    def __iter__(self) -> Iterator[AnyEvent]:
        while True:
            try:
                # Without a timeout, Ctrl+C could not end this wait on Windows.
                item = self._events.get(timeout=0.5)
            except queue.Empty:
                continue
            if item is None:
                return
            if isinstance(item, EngineError):
                raise item
            yield item


class Opening:
    """A model on its way in. The one before it keeps serving until this one is on disk, and stays if it fails."""

    def __init__(self, options: LoadOptions) -> None:
        self.options = options
        self.progress = Progress(phase="finding")
        self.notices: list[str] = []
        self.error: EngineError | None = None
        self.cancelled = threading.Event()
        self.ended = threading.Event()

    def emit(self, event: AnyEvent) -> None:
        if isinstance(event, Progress):
            self.progress = event
        elif isinstance(event, Notice):
            self.notices.append(event.text)

    def end(self, error: EngineError | None = None) -> None:
        self.error = error
        self.ended.set()
