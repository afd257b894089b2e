"""The parent's handle on one worker process."""

import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import psutil

from engine.errors import EngineError
from engine.events import Event
from engine.request import Interrupted, Request
from engine.worker.protocol import Cancel, Command, Done, Failed

_POLL_SECONDS = 0.05
STOP_GRACE_SECONDS = 1.5


class WorkerLost(EngineError):
    """The process has ended."""


class Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, their_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(their_end,), daemon=True, name="model-worker")
        self._process.start()
        their_end.close()
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def call(self, command: Command, on_event: Callable[[Event], None], cancelled: Callable[[], bool]) -> Any:
        """Returns the command's result. A cancelled reply is asked to end; anything else, or a deaf one, is killed."""
        deadline = None
        try:
            self._pipe.send(command)
            while True:
                if deadline is None and cancelled():
                    deadline = time.monotonic() + (STOP_GRACE_SECONDS if isinstance(command, Request) else 0)
                    self._pipe.send(Cancel())
                if deadline is not None and time.monotonic() >= deadline:
                    self.kill()
                    raise Interrupted
                if not self._pipe.poll(_POLL_SECONDS):
                    continue
                for message in self._pipe.recv():
                    if isinstance(message, Done):
                        return message.result
                    if isinstance(message, Failed):
                        raise message.error
                    on_event(message)
        except (EOFError, OSError):
            self._process.join(1)
            code = self._process.exitcode
            self.kill()
            raise WorkerLost(f"The model's process ended with code {code}. Try again to start a new one.") from None

    def kill(self) -> None:
        self._process.kill()
        self._process.join(STOP_GRACE_SECONDS)


def _serve(pipe: "Connection[Any, Any]") -> None:
    from engine.worker.child import Child  # Only the worker loads onnxruntime.

    Child(pipe).serve()
