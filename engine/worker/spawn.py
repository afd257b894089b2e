"""Starts a worker's process. This module imports nothing that takes time, so a command can do that first of all."""

import ctypes
import gc
import multiprocessing
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any, NamedTuple

from engine.worker.lifetime import end_with_parent, take_along


class Spawned(NamedTuple):
    process: BaseProcess
    pipe: "Connection[Any, Any]"


_starting = threading.Lock()
_spares: list[Spawned] = []


def spawn() -> Spawned:
    with _starting:
        return _spares.pop() if _spares else _start()


@contextmanager
def head_start() -> Iterator[None]:
    """The first worker that is wanted in here does its imports while this process does its own."""
    with _starting:
        _spares.append(_start())
    try:
        yield
    finally:
        with _starting:
            while _spares:
                _spares.pop().process.kill()


def _start() -> Spawned:
    context = multiprocessing.get_context("spawn")
    pipe, their_end = context.Pipe()
    process = context.Process(target=_serve, args=(their_end,), daemon=True, name="model-worker")
    with _sheltered_start():
        process.start()
    take_along(process.sentinel)
    their_end.close()
    return Spawned(process, pipe)


@contextmanager
def _sheltered_start() -> Iterator[None]:
    """A worker started in here does not run the caller's main script again, and cannot be hit by Ctrl+C meanwhile."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    with ExitStack() as stack:
        stack.callback(sys.modules.__setitem__, "__main__", main)
        if sys.platform == "win32":
            # A new process inherits whether Ctrl+C is ignored.
            ignore_ctrl_c = partial(ctypes.WinDLL("kernel32").SetConsoleCtrlHandler, None)
            ignore_ctrl_c(True)
            stack.callback(ignore_ctrl_c, False)
        else:
            resource_tracker.ensure_running()  # Its own start would lift the mask again.
            stack.callback(
                signal.pthread_sigmask, signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            )
        yield


def _serve(pipe: "Connection[Any, Any]") -> None:
    # Ctrl+C reaches the whole console, and it is the parent's to act on.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent()
    # All that the imports make stays, so the collector need never look at it.
    gc.disable()
    from engine.worker.child import Child

    gc.freeze()
    gc.enable()
    Child(pipe).serve()
