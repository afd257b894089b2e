"""Talks to one worker process from the parent, and kills the worker if it hangs (the watchdog)."""

import logging
import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from engine.core.errors import DeviceError, Interrupted
from engine.core.requests.events import Delta, Progress, Report, ignore_progress
from engine.core.requests.internal_events import Beams, TokenScore
from engine.runtime.installation import repair_advice
from engine.runtime.plan import Plan
from engine.worker.protocol import Command, Done, Failed, Logged, WorkerCall, WorkerMessage
from engine.worker.spawn import spawn

# Longer than the interval between batches of tokens, so that no poll times out while the worker is generating.
POLL_SECONDS = 0.2
STOP_GRACE_SECONDS = 1.5
_KILLED = -9
_EXIT_CODES = {
    _KILLED: "was killed, as happens when memory runs out",
    -11: "crashed with a segmentation fault",
    -6: "aborted",
    0xC0000005: "crashed with an access violation",
    0xC0000409: "aborted",
}


@dataclass(frozen=True)
class Timeouts:
    """How many seconds a worker may be silent in each phase before it counts as hung."""

    loading: float = 900  # DirectML can take five minutes to compile.
    prefill: float = 600
    token: float = 60
    idle: float = 60

    def after(self, last: WorkerMessage | None) -> float:
        """Returns how many seconds a worker may be silent after sending `last`, which is None if it was idle."""
        event = last[1] if isinstance(last, tuple) else last
        if event is None:
            return self.idle
        if isinstance(event, TokenScore | Beams) or (isinstance(event, Delta) and not event.replace):
            return self.token
        is_loading = isinstance(event, Progress) and event.phase in ("loading", "compiling", "checking")
        return self.loading if is_loading else self.prefill


class Worker:
    """The parent's handle on a worker process. Threads do the pipe I/O, so a hung worker blocks no caller."""

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._process, self._pipe = spawn()
        self.pid = self._process.pid
        self._commands: queue.SimpleQueue[Command | None] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[list[WorkerMessage] | None] = queue.SimpleQueue()
        self._last_message: WorkerMessage | None = None
        self._silent_seconds, self._has_answered = 0.0, False
        for work in (self._write, self._read):
            threading.Thread(target=work, daemon=True, name="worker-pipe").start()

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    @property
    def has_started_work(self) -> bool:
        """Whether the worker has sent any message since it was last idle."""
        return self._last_message is not None

    def send(self, command: Command) -> None:
        self._commands.put(command)

    def mark_idle(self) -> None:
        """Records that the worker has no work, which resets the timer that detects a hang."""
        self._last_message, self._silent_seconds = None, 0.0

    def receive(self, *, is_watched: bool = True) -> list[WorkerMessage]:
        """Returns the next batch of messages, or an empty list after POLL_SECONDS.

        Raises DeviceError if the worker has ended, or has been silent for too long and is therefore killed.
        """
        try:
            messages = self._inbox.get(timeout=POLL_SECONDS)
        except queue.Empty:
            # Polls are counted instead of clock time, because the clock keeps running while a laptop sleeps.
            if is_watched:
                self._silent_seconds += POLL_SECONDS
            if self._silent_seconds > self._timeouts.after(self._last_message):
                self.kill()
                raise self._device_error(f"The model did not answer for {self._silent_seconds:.0f} seconds.") from None
            return []
        if messages is None:
            self._process.join(1)
            code = self._process.exitcode or 0
            self.kill()
            reason = f"The model's process {_EXIT_CODES.get(code, f'ended with code {code}')}."
            # A worker first imports onnxruntime, which crashes if the C++ runtime is too old.
            raise self._device_error(reason if self._has_answered or code == _KILLED else f"{reason} {repair_advice()}")
        self._last_message, self._silent_seconds, self._has_answered = messages[-1], 0.0, True
        return messages

    def call(self, command: WorkerCall | Plan, report: Report, is_cancelled: Callable[[], bool] = lambda: False) -> Any:
        """Runs a command in the worker and returns its result. Cancelling kills the worker and raises Interrupted."""
        # The loading timeout applies, since a new worker may still be importing.
        self._last_message = Progress(phase="loading")
        self.send(command)
        while not is_cancelled():
            for message in self.receive(is_watched=not isinstance(command, WorkerCall) or command.is_watched):
                if isinstance(message, Done):
                    self.mark_idle()
                    return message.result
                if isinstance(message, Failed):
                    raise message.error
                if isinstance(message, Progress):
                    report(message)
        self.kill()
        raise Interrupted

    def kill(self) -> None:
        self._commands.put(None)
        self._process.kill()
        self._process.join(STOP_GRACE_SECONDS)

    def _device_error(self, reason: str) -> DeviceError:
        error = DeviceError(reason)
        event = self._last_message[1] if isinstance(self._last_message, tuple) else None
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
                    messages = self._pipe.recv()
                    for message in messages:
                        if isinstance(message, Logged):
                            logging.getLogger(message.logger_name).log(message.level, "%s", message.text)
                    self._inbox.put(messages)
        finally:
            self._inbox.put(None)


def run_in_worker(
    call: WorkerCall, report: Report = ignore_progress, is_cancelled: Callable[[], bool] = lambda: False
) -> Any:
    """Runs `call` in a temporary worker, which can be stopped at any moment and whose crash ends no other work."""
    worker = Worker(Timeouts())
    try:
        return worker.call(call, report, is_cancelled)
    finally:
        worker.kill()
