"""Sends the worker's messages from a thread of its own, so that the model never waits for the parent."""

import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from engine.core.events import Delta, Started
from engine.core.recording import Beams, TokenScore

# Waking the parent takes a core from the model, so quick tokens travel together.
_TOKEN_BATCH_SECONDS = 0.08


class Outbox:
    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._unsent: list[object] = []
        self._changed = threading.Condition()
        self._is_urgent = self._awaits_text = False
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(self, message: object) -> None:
        with self._changed:
            self._unsent.append(message)
            is_first_text = self._awaits_text and isinstance(message, Delta)
            self._awaits_text = isinstance(message, Started) or (self._awaits_text and not is_first_text)
            self._is_urgent |= is_first_text or not isinstance(message, Delta | TokenScore | Beams)
            if self._is_urgent or len(self._unsent) == 1:
                self._changed.notify()

    def _deliver(self) -> None:
        with suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._unsent)
                    self._changed.wait_for(lambda: self._is_urgent, _TOKEN_BATCH_SECONDS)
                    batch, self._unsent, self._is_urgent = self._unsent, [], False
                self._pipe.send(batch)
