"""Starts worker processes. This module imports nothing slow, so a command can start a worker before its own imports."""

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
from typing import Any

from engine.worker.lifetime import exit_with_parent_on_linux, kill_with_parent_on_windows

# A started worker process, and the parent's end of its pipe.
Spawned = tuple[BaseProcess, "Connection[Any, Any]"]
_lock = threading.Lock()
_spares: list[Spawned] = []


def spawn() -> Spawned:
    """Returns a worker process and the pipe to it: the one from `prestarted_worker` if unused, or else a new one."""
    with _lock:
        return _spares.pop() if _spares else _start()


@contextmanager
def prestarted_worker() -> Iterator[None]:
    """Starts a worker process early, so that it imports while this one does. Kills it after the block if unused."""
    with _lock:
        _spares.append(_start())
    try:
        yield
    finally:
        with _lock:
            while _spares:
                process, _ = _spares.pop()
                process.kill()


@contextmanager
def paused_gc() -> Iterator[None]:
    """Pauses garbage collection during imports and set-up, and exempts their long-lived objects from it afterwards."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _start() -> Spawned:
    context = multiprocessing.get_context("spawn")
    pipe, child_end = context.Pipe()
    process = context.Process(target=_serve, args=(child_end,), daemon=True, name="model-worker")
    with _isolated_start():
        process.start()
    kill_with_parent_on_windows(process.sentinel)
    child_end.close()
    return process, pipe


@contextmanager
def _isolated_start() -> Iterator[None]:
    """Keeps a worker started in this block from rerunning the main script, and from getting Ctrl+C as it starts."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    with ExitStack() as stack:
        stack.callback(sys.modules.__setitem__, "__main__", main)
        if sys.platform == "win32":
            # A new process inherits whether Ctrl+C is ignored.
            ignore_ctrl_c = partial(ctypes.WinDLL("kernel32").SetConsoleCtrlHandler, None)
            ignore_ctrl_c(True)
            stack.callback(ignore_ctrl_c, False)
        else:
            resource_tracker.ensure_running()  # Starting the tracker later would unblock SIGINT.
            old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, old_mask)
        yield


def _serve(pipe: "Connection[Any, Any]") -> None:
    # Ctrl+C reaches every process in the console, but only the parent should act on it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_with_parent_on_linux()
    with paused_gc():
        from engine.worker.child import WorkerLoop

    WorkerLoop(pipe).serve()
