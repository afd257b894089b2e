"""Handles Ctrl+C and SIGTERM. This module imports nothing slow, so that it can be used before the other imports."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED_EXIT_CODE = 130


@contextmanager
def exit_on_ctrl_c(before: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Makes Ctrl+C call `before` and exit at once, because imports and set-up can swallow a KeyboardInterrupt."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return

    def exit_now(*details: object) -> None:
        before()
        os._exit(INTERRUPTED_EXIT_CODE)

    signal.signal(signal.SIGINT, exit_now)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def sigterm_as_ctrl_c() -> Iterator[None]:
    """Makes SIGTERM raise KeyboardInterrupt, so that the work in the block can save its results as after Ctrl+C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
