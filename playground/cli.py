"""The command line's entry. Ctrl+C ends it quietly at any moment, during the imports too."""

from collections.abc import Sequence

from playground.interrupts import INTERRUPTED, ending_at_once


def main(argv: Sequence[str] | None = None) -> int:
    try:
        with ending_at_once():
            from playground.commands.dispatch import dispatch

        return dispatch(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
