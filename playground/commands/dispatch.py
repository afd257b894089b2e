"""Parses the command line, and runs the command that it names."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from engine import EngineError, InputError, NotEnoughMemoryError
from engine.core.logs import start_logging
from engine.core.parsing.typed_values import suggest
from engine.core.storage import make_home_private
from engine.worker.spawn import paused_gc
from playground.background.interrupts import exit_on_ctrl_c

# Each is a module of this package. Only the one that runs is imported, since together they take long.
_COMMANDS = (
    "generate",
    "params",
    "convert",
    "export",
    "verify",
    "sweep",
    "train",
    "fidelity",
    "speed",
    "replay",
    "doctor",
)


def dispatch(argv: Sequence[str]) -> int:
    """Runs a command and returns its exit status: 0 for success, 2 for bad input, and 1 for any other failure."""
    for stream in (sys.stdout, sys.stderr):
        # Redirected output on Windows would otherwise be in a code page that cannot encode a model's text.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = _parse(list(argv))
        make_home_private()
        start_logging()
        arguments.run(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EngineError, OSError) as error:
        workaround = " Add --force to try anyway." if isinstance(error, NotEnoughMemoryError) else ""
        print(f"error: {error}{workaround}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _module(command: str) -> ModuleType:
    with exit_on_ctrl_c(), paused_gc():
        return importlib.import_module(f"playground.commands.{command}")


def _parse(argv: list[str]) -> argparse.Namespace:
    if argv and not argv[0].startswith("-"):
        name = argv.pop(0)
        if name not in _COMMANDS:
            advice = f"Use one of {', '.join(_COMMANDS)}, or give no command to start the server."
            raise InputError(f"There is no command {name}.{suggest(name, _COMMANDS)} {advice}")
        command, program, epilog = _module(name), f"onnx-playground {name}", None
    else:
        command, program = _module("serve"), "onnx-playground"
        others = (f"  {name:10}{_module(name).__doc__}" for name in _COMMANDS)
        epilog = "other commands:\n" + "\n".join(others) if {"-h", "--help"} & {*argv} else None
    parser = argparse.ArgumentParser(
        program,
        description=command.__doc__,
        epilog=epilog,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)
    return parser.parse_args(argv)
