"""The parent's handle on one worker process, with the watchdog."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.core.errors import DeviceError, Interrupted
from engine.core.requests.events import Delta, Progress, Report
from engine.core.requests.internal_events import Beams, TokenScore
from engine.runtime.installation import repair_advice
from engine.runtime.plan import Plan
from engine.worker.protocol import Answer, Command, Done, Failed, Logged, WorkerCall
from engine.worker.spawn import spawn

# Longer than a batch of tokens takes, so that a worker that is writing wakes nobody in between.
POLL_SECONDS = 0.2
STOP_GRACE_SECONDS = 1.5
_KILLED = -9
_EXIT_CODES = (
    (_KILLED, "was killed, as happens when memory runs out"),
    (-11, "crashed with a segmentation fault"),
    (-6, "aborted"),
    (0xC0000005, "crashed with an access violation"),
    (0xC0000409, "aborted"),
)


@dataclass(frozen=True)
class Timeouts:
    """Seconds of silence after which a worker counts as hung. DirectML has been seen to compile for five minutes."""

    loading: float = 900
    reading: float = 600
    token: float = 60
    idle: float = 60

    def after(self, last: Answer | None) -> float:
        """`last` is None where the worker was idle before it was given this work."""
        event = last[1] if isinstance(last, tuple) else last
        if event is None:
            return self.idle
        if isinstance(event, TokenScore | Beams) or (isinstance(event, Delta) and not event.replace):
            return self.token
        is_loading = isinstance(event, Progress) and event.phase in ("loading", "compiling", "checking")
        return self.loading if is_loading else self.reading


class Worker:
    """A thread writes to its pipe and another reads, so a process that has stopped can block neither of its callers."""

    def __init__(self, patience: Timeouts) -> None:
        self._patience = patience
        self._process, self._pipe = spawn()
        self.pid = self._process.pid
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[list[Answer] | None] = queue.SimpleQueue()
        self._last: Answer | None = None
        self._silence, self._has_answered = 0.0, False
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True, name="worker-pipe").start()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    @property
    def has_begun(self) -> bool:
        """Whether it has said a word since it last had no work."""
        return self._last is not None

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def rest(self) -> None:
        """Says that it has no work, so that its silence starts anew with the next."""
        self._last, self._silence = None, 0.0

    def receive(self, *, is_watched: bool = True) -> list[Answer]:
        """What comes within a moment. Kills a worker that has been silent for too long, and raises if it is lost."""
        try:
            answers = self._answers.get(timeout=POLL_SECONDS)
        except queue.Empty:
            # Counted in polls and not by the clock, which runs on while a laptop sleeps.
            self._silence += POLL_SECONDS * is_watched
            if self._silence > self._patience.after(self._last):
                self.kill()
                raise self._lost(f"The model did not answer for {self._silence:.0f} seconds.") from None
            return []
        if answers is None:
            self._process.join(1)
            code = self._process.exitcode or 0
            self.kill()
            how = f"The model's process {dict(_EXIT_CODES).get(code, f'ended with code {code}')}."
            # Its first work is to load onnxruntime, which an old C++ runtime crashes.
            raise self._lost(how if self._has_answered or code == _KILLED else f"{how} {repair_advice()}")
        self._last, self._silence, self._has_answered = answers[-1], 0.0, True
        return answers

    def call(self, command: WorkerCall | Plan, report: Report, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
        """Returns the command's result. To cancel it is to kill the worker."""
        # Its first answer may have to wait for its imports.
        self._last = Progress(phase="loading")
        self.send(command)
        while not is_cancelled():
            for answer in self.receive(is_watched=not isinstance(command, WorkerCall) or command.is_watched):
                if isinstance(answer, Done):
                    self.rest()
                    return answer.result
                if isinstance(answer, Failed):
                    raise answer.error
                if isinstance(answer, Progress):
                    report(answer)
        self.kill()
        raise Interrupted

    def kill(self) -> None:
        self._commands.put(None)
        self._process.kill()
        self._process.join(STOP_GRACE_SECONDS)

    def _lost(self, how: str) -> DeviceError:
        error = DeviceError(how)
        event = self._last[1] if isinstance(self._last, tuple) else None
        error.in_vision_tower = isinstance(event, Progress) and event.phase == "looking"
        return error

    def _write(self) -> None:
        with suppress(OSError):
            while (command := self._commands.get()) is not None:
                self._pipe.send(command)

    def _read(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    answers = self._pipe.recv()
                    for logged in (answer for answer in answers if isinstance(answer, Logged)):
                        logging.getLogger(logged.name).log(logged.level, "%s", logged.text)
                    self._answers.put(answers)
        finally:
            self._answers.put(None)
