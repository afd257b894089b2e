"""A request in the model's queue, as its sender sees it."""

import queue
import threading
from collections.abc import Iterator

from engine.errors import EngineError
from engine.events import Event
from engine.request import Request


class Job:
    """Iterate for its events. A job that is cancelled before the model answers may end without a Finished."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.cancelled = threading.Event()
        self._events: queue.SimpleQueue[Event | EngineError | None] = queue.SimpleQueue()

    def emit(self, event: Event) -> None:
        self._events.put(event)

    def end(self, error: EngineError | None = None) -> None:
        self._events.put(error)

    def __iter__(self) -> Iterator[Event]:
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
