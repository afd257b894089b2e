"""Ctrl+C and SIGTERM. This module imports nothing that takes time."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

INTERRUPTED = 130


@contextmanager
def ending_at_once(before: Callable[[], None] = lambda: None) -> Iterator[None]:
    """For imports and set-up, where a KeyboardInterrupt can be swallowed or come out as some other error."""
    if (
        signal.getsignal(signal.SIGINT) is not signal.default_int_handler
        or threading.current_thread() is not threading.main_thread()
    ):
        yield
        return

    def end(*details: object) -> None:
        before()
        os._exit(INTERRUPTED)

    signal.signal(signal.SIGINT, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@contextmanager
def terminating_like_ctrl_c() -> Iterator[None]:
    """For work that saves what it has when it is interrupted."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
