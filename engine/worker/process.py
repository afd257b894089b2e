"""The parent's handle on one worker process, with the watchdog."""

import math
import multiprocessing
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil

from engine.core.errors import DeviceError
from engine.core.events import Delta, Progress
from engine.core.recording import AnyEvent, Beams, TokenScore
from engine.core.request import Interrupted, LoadOptions, Request
from engine.worker.lifetime import end_with_parent, take_along
from engine.worker.protocol import Cancel, Command, Done, Failed

_POLL_SECONDS = 0.05
STOP_GRACE_SECONDS = 1.5
_EXIT_CODES = (
    (-9, "was killed, as happens when memory runs out"),
    (-11, "crashed with a segmentation fault"),
    (-6, "aborted"),
    (0xC0000005, "crashed with an access violation, often a driver's fault"),
    (0xC0000409, "aborted"),
)


@dataclass(frozen=True)
class Patience:
    """Seconds of silence after which a worker counts as hung. DirectML has been seen to compile for five minutes."""

    loading: float = 900
    reading: float = 600
    token: float = 60

    def after(self, last: object) -> float:
        if isinstance(last, TokenScore | Beams) or (isinstance(last, Delta) and not last.replace):
            return self.token
        is_loading = isinstance(last, Progress) and last.phase in ("loading", "compiling", "checking")
        return self.loading if is_loading else self.reading


class Worker:
    def __init__(self, patience: Patience) -> None:
        context = multiprocessing.get_context("spawn")
        self._patience = patience
        self._pipe, their_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(their_end,), daemon=True, name="model-worker")
        self._process.start()
        take_along(self._process.sentinel)
        their_end.close()
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process.is_alive()

    def memory(self) -> int:
        with suppress(psutil.Error):
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def call(self, command: Command, on_event: Callable[[AnyEvent], None], cancelled: Callable[[], bool]) -> Any:
        """Returns the command's result. A cancelled reply is asked to end; anything else, or a deaf one, is killed."""
        kill_at, silence, last = math.inf, 0.0, None
        try:
            self._pipe.send(command)
            while True:
                if kill_at == math.inf and cancelled():
                    kill_at = time.monotonic() + (STOP_GRACE_SECONDS if isinstance(command, Request) else 0)
                    self._pipe.send(Cancel())
                if time.monotonic() >= kill_at:
                    self.kill()
                    raise Interrupted
                if self._pipe.poll(_POLL_SECONDS):
                    silence = 0
                    for last in self._pipe.recv():
                        if isinstance(last, Done):
                            return last.result
                        if isinstance(last, Failed):
                            raise last.error
                        on_event(last)
                # Counted in polls and not by the clock, which runs on while a laptop sleeps. Downloads time themselves.
                elif not isinstance(command, LoadOptions):
                    silence += _POLL_SECONDS
                    if silence > self._patience.after(last):
                        self.kill()
                        raise DeviceError(f"The model did not answer for {silence:.0f} seconds.")
        except (EOFError, OSError):
            self._process.join(1)
            code = self._process.exitcode or 0
            self.kill()
            raise DeviceError(
                f"The model's process {dict(_EXIT_CODES).get(code, f'ended with code {code}')}."
            ) from None

    def kill(self) -> None:
        self._process.kill()
        self._process.join(STOP_GRACE_SECONDS)


def _serve(pipe: "Connection[Any, Any]") -> None:
    end_with_parent()
    from engine.worker.child import Child  # Only the worker loads onnxruntime.

    Child(pipe).serve()
