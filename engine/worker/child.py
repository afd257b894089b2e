"""The code that runs inside the worker process. Only its main thread calls the model."""

import faulthandler
import logging
import os
import queue
import sys
import threading
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

from engine.core.errors import DeviceError, EngineError, as_engine_error
from engine.core.logs import PromptFreeFormatter
from engine.generation.scheduler import Scheduler, load_scheduler
from engine.runtime.plan import Plan
from engine.worker.outbox import Outbox
from engine.worker.protocol import Cancel, Done, Failed, Logged, WorkerCall

_log = logging.getLogger(__name__)


class WorkerLoop:
    """The worker process's main loop. It runs the parent's commands and the model, while a thread receives commands."""

    def __init__(self, pipe: "Connection[Any, Any]") -> None:
        self._pipe = pipe
        self._send = Outbox(pipe).send
        self._calls: queue.SimpleQueue[WorkerCall | Plan | None] = queue.SimpleQueue()
        self._scheduler: Scheduler | None = None

    def serve(self) -> None:
        if sys.stderr:
            faulthandler.enable()
        logging.getLogger("engine").addHandler(_ParentLogHandler(self._send))
        threading.Thread(target=self._listen, daemon=True).start()
        while True:
            try:
                command = self._calls.get()
                if isinstance(command, WorkerCall):
                    self._send(Done(command.function(*command.arguments, self._send)))
                elif isinstance(command, Plan):
                    self._scheduler, loaded = load_scheduler(command, self._send)
                    self._send(Done(loaded))
                while self._scheduler and self._scheduler.is_busy:
                    for batch in self._scheduler.tick():
                        self._send(*batch)
            except MemoryError:
                self._fail(DeviceError("Memory ran out."))
            except Exception as failure:
                self._fail(as_engine_error(failure, _log))

    def _fail(self, error: EngineError) -> None:
        self._scheduler = None
        self._send(Failed(error))

    def _listen(self) -> None:
        try:
            while True:
                command, scheduler = self._pipe.recv(), self._scheduler
                if isinstance(command, WorkerCall | Plan):
                    self._calls.put(command)
                elif scheduler and isinstance(command, Cancel):
                    scheduler.cancel(command.job_id)
                elif scheduler:
                    scheduler.add(command)
                    self._calls.put(None)  # Wakes the main thread.
        finally:
            os._exit(0)  # The pipe closes when the parent ends, however it ends.


class _ParentLogHandler(logging.Handler):
    """Sends the worker's log records to the parent process, which writes the log."""

    def __init__(self, send: Callable[[Logged], None]) -> None:
        super().__init__()
        self._send = send
        self.setFormatter(PromptFreeFormatter())

    def emit(self, record: logging.LogRecord) -> None:
        self._send(Logged(record.name, record.levelno, self.format(record)))
