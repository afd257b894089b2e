"""Picks the command and runs it. Exit status 2 is bad input, and 1 is any other failure."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from engine import EngineError, InputError, NotEnoughMemoryError
from engine.core.logs import start_logging
from engine.core.parsing.typed_values import suggest
from playground.commands import convert, doctor, export, fidelity, generate, params, replay, serve, speed, sweep

_COMMANDS = (
    ("generate", generate),
    ("params", params),
    ("convert", convert),
    ("export", export),
    ("sweep", sweep),
    ("fidelity", fidelity),
    ("speed", speed),
    ("replay", replay),
    ("doctor", doctor),
)


def dispatch(argv: Sequence[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        # Redirected output on Windows would otherwise be in a code page that cannot hold a model's text.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        arguments = _parse(list(argv))
        start_logging()
        arguments.run(arguments)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (EngineError, OSError) as error:
        way_round = " --force goes ahead anyway." if isinstance(error, NotEnoughMemoryError) else ""
        print(f"error: {error}{way_round}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return 0


def _parse(argv: list[str]) -> argparse.Namespace:
    commands = dict(_COMMANDS)
    if argv and not argv[0].startswith("-"):
        name = argv.pop(0)
        if name not in commands:
            raise InputError(f"There is no command {name}.{suggest(name, commands)} Use {', '.join(commands)} or none.")
        command, program, epilog = commands[name], f"onnx-playground {name}", None
    else:
        command, program = serve, "onnx-playground"
        epilog = "other commands:\n" + "\n".join(f"  {name:10}{module.__doc__}" for name, module in _COMMANDS)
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
