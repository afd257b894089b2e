import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from engine.core.requests.events import Delta
from engine.core.requests.internal_events import Beams, Ended, TokenScore
from engine.worker.protocol import WorkerMessage

# Waking the parent takes a core from the model, so tokens that come within this time are sent together.
_TOKEN_BATCH_SECONDS = 0.1


class Outbox:
    """Sends a worker's messages to the parent process, batched and from a thread, so that the model never waits."""

    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._unsent: list[WorkerMessage] = []
        self._changed = threading.Condition()
        self._is_urgent = False
        self._streaming_jobs: set[str] = set()
        threading.Thread(target=self._deliver, daemon=True).start()

    def send(self, *messages: WorkerMessage) -> None:
        with self._changed:
            was_empty = not self._unsent
            self._unsent += messages
            for message in messages:
                self._is_urgent |= self._must_send_now(message)
            if self._is_urgent or was_empty:
                self._changed.notify()

    def _must_send_now(self, message: WorkerMessage) -> bool:
        """Returns whether to send a message at once. Scores, beams and all but a request's first token can wait."""
        if not isinstance(message, tuple):
            return True
        job_id, event = message
        if isinstance(event, Delta):
            is_first = job_id not in self._streaming_jobs
            self._streaming_jobs.add(job_id)
            return is_first
        if isinstance(event, Ended):
            self._streaming_jobs.discard(job_id)
        return not isinstance(event, TokenScore | Beams)

    def _deliver(self) -> None:
        with suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._unsent)
                    self._changed.wait_for(lambda: self._is_urgent, _TOKEN_BATCH_SECONDS)
                    batch, self._unsent, self._is_urgent = self._unsent, [], False
                self._pipe.send(batch)
