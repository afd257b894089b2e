"""The command line's entry point. Ctrl+C ends the program without a traceback at any moment, even during imports."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack

from playground.background.interrupts import INTERRUPTED_EXIT_CODE, exit_on_ctrl_c

_WITHOUT_A_WORKER = ("params", "convert", "export")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        with ExitStack() as stack:
            with exit_on_ctrl_c():
                from engine.worker.spawn import paused_gc, prestarted_worker

                if not words or words[0] not in _WITHOUT_A_WORKER:
                    stack.enter_context(prestarted_worker())
                with paused_gc():
                    from playground.commands.dispatch import dispatch
            return dispatch(words)
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_CODE
