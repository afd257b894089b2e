"""Flags and terminal output that several commands share."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, Self

from engine import EngineError, GeneratorParams, InputError, Progress
from engine.core.notices import Notice, texts_of
from engine.core.options.presets import DEFAULT_PRESET
from engine.core.options.table import find_option
from engine.core.parsing.text_files import MAX_CONFIG_BYTES, read_text
from engine.core.parsing.typed_values import read_byte_size
from engine.core.requests.load_options import PROVIDERS, LoadOptions
from engine.core.storage import user_path
from engine.handle import ModelHandle
from engine.sources.catalogue import DEFAULT_MODEL
from playground.backend.experiment_task import start_experiment
from playground.background.host import Host, Opening
from playground.background.interrupts import Terminated, sigterm_as_ctrl_c
from playground.store.experiments import SavedExperiment
from playground.store.saver import Saver, describe_unsaved
from playground.wording.basics import describe_paused_download, describe_progress

# Each of these flags turns off the field of LoadOptions that is named beside it.
_OFF_SWITCHES = (
    ("--force", "check_memory", "run even if the memory estimate says that there is not enough"),
    ("--no-fallback", "fallback", "if the GPU fails, stop instead of falling back to the CPU"),
    ("--no-metacommands", "metacommands", "DirectML: avoid the driver's own kernels"),
    ("--no-capture", "capture", "DirectML: decode without graph capture"),
)
_SLOW_PHASES = (
    *("downloading", "retrying", "blocked", "converting", "compiling", "sweeping", "searching", "judging"),
    *("installing", "rerunning", "testing", "training", "calibrating"),
)


def add_model_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", metavar="M", help="a model folder or a Hub id")


def add_provider_flag(parser: argparse.ArgumentParser, default: str | None) -> None:
    parser.add_argument("--provider", type=str.lower, choices=PROVIDERS, default=default, help="where the model runs")


def add_load_flags(parser: argparse.ArgumentParser) -> None:
    add_model_flag(parser)
    add_provider_flag(parser, default=None)
    parser.add_argument("--threads", metavar="N", type=int, help="CPU threads; default: one for each core")
    parser.add_argument("--memory-limit", metavar="SIZE", help="the most memory the model may use, such as 8GB")
    for flag, name, about in _OFF_SWITCHES:
        parser.add_argument(flag, dest=name, action="store_false", default=None, help=about)
    about = "DirectML: do not read the whole chat again each turn; faster, but a seed may not repeat; default: off"
    parser.add_argument("--quick-turns", action=argparse.BooleanOptionalAction, help=about)


def read_load_options(arguments: argparse.Namespace, default: str = DEFAULT_MODEL) -> LoadOptions:
    """Returns the options for loading `--model`, or else `default`, with flags such as --provider applied."""
    return with_load_flags(arguments, LoadOptions(default if arguments.model is None else arguments.model))


def with_load_flags(arguments: argparse.Namespace, options: LoadOptions) -> LoadOptions:
    names = ["provider", "threads", "quick_turns", *(name for _, name, _ in _OFF_SWITCHES)]
    flags = {name: getattr(arguments, name) for name in names}
    if arguments.memory_limit is not None:
        try:
            flags["memory_limit"] = read_byte_size(arguments.memory_limit)
        except ValueError as expected:
            raise InputError(f"--memory-limit must be {expected}, not {arguments.memory_limit}.") from None
    return replace(options, **{name: value for name, value in flags.items() if value is not None})


def add_preset_flag(parser: argparse.ArgumentParser) -> None:
    about = "the preset that the options start from; default: %(default)s"
    parser.add_argument("--preset", metavar="NAME|FILE", default=DEFAULT_PRESET, help=about)


def add_params_flags(parser: argparse.ArgumentParser) -> None:
    add_preset_flag(parser)
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", default=[], help="override an option")


def read_params(arguments: argparse.Namespace) -> GeneratorParams:
    """Returns the generation settings of `--preset` with each `--set` applied. Repeats of a list option accumulate."""
    overrides: dict[str, Any] = {}
    for setting in arguments.set:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set {setting} has no value. Write it as KEY=VALUE, such as --set temperature=0.7.")
        option = find_option(name)
        if option.name == "chat_template" and text.strip() and "{" not in text:
            text = read_text(user_path(text), MAX_CONFIG_BYTES)
        value = option.read(text)
        accumulates = option.name in overrides and isinstance(value, tuple | dict)
        overrides[option.name] = overrides[option.name] + value if accumulates else value
    return GeneratorParams(arguments.preset, **overrides)


@contextmanager
def open_host(options: LoadOptions) -> Iterator[Host]:
    """Loads a model, printing progress and notes on stderr, and yields the Host object that holds the model."""
    with Host() as host:
        opening = host.open(options)
        ProgressLine().follow(opening)
        print_notes(notice for notice in host.current().file_notices if notice not in opening.notices)
        yield host


@contextmanager
def open_model(options: LoadOptions) -> Iterator[ModelHandle]:
    with open_host(options) as host:
        yield host.current()


@contextmanager
def saving_at_exit(saver: Saver) -> Iterator[None]:
    """Finishes saving after the block, even on Ctrl+C or SIGTERM. Raises EngineError if some work is lost.

    In a terminal, it goes on trying until the user gives up.
    """
    may_wait = bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())
    with sigterm_as_ctrl_c():
        try:
            yield
        except Terminated:
            may_wait = False
            raise
        finally:
            if (unsaved := saver.retry()) and may_wait:
                problem = f"Not saved yet: {describe_unsaved(unsaved)}. {unsaved[0].save_error}"
                print(f"{problem}\nThe app keeps trying. Ctrl+C gives up.", file=sys.stderr, flush=True)
                with suppress(KeyboardInterrupt):
                    while saver.unsaved:
                        time.sleep(0.1)
            if unsaved := saver.retry():
                raise EngineError(f"The app ended without saving {describe_unsaved(unsaved)}. {unsaved[0].save_error}")


def run_experiment(host: Host, saved: SavedExperiment, on_progress: Callable[[], object] = lambda: None) -> None:
    """Runs an experiment until it ends or is interrupted, with its progress and notes on stderr."""
    task, line, printed = start_experiment(host, saved, on_progress=on_progress), ProgressLine(), set[str]()

    def print_new_notes() -> None:
        notes = [*texts_of([*task.notices, *saved.run.notices]), saved.save_error]
        new_notes = [note for note in dict.fromkeys(notes) if note and note not in printed]
        if new_notes:
            line.clear()
            print_notes(new_notes)
            printed.update(new_notes)

    try:
        while not task.ended.wait(0.1):
            print_new_notes()
            if task.progress:
                line(task.progress)
    finally:
        task.cancel(wait=True)
        print_new_notes()
        line.clear()
    if task.error:
        raise task.error


def format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)) for row in rows)


def print_notes(notes: Iterable[Notice | str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)


class ProgressLine:
    """Shows progress on stderr: one updating line on a terminal, or otherwise a new line every 10 s of slow work.

    As a context manager it clears the line at the end, so that a result or an error starts on an empty one.
    """

    def __init__(self) -> None:
        self._width = 0
        self._phase = ""
        self._shown_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()

    def __call__(self, progress: Progress) -> None:
        is_new, self._phase = progress.phase != self._phase, progress.phase
        if sys.stderr.isatty():
            text = describe_progress(progress)
            print(f"\r{text:{self._width}}", end="", file=sys.stderr, flush=True)
            self._width = len(text)
        elif progress.phase in _SLOW_PHASES and (is_new or time.monotonic() > self._shown_at + 10):
            print(describe_progress(progress), file=sys.stderr, flush=True)
            self._shown_at = time.monotonic()

    def clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0

    def follow(self, opening: Opening) -> None:
        """Shows a model's loading progress until the load ends, and raises the load's error if it failed."""
        try:
            while not opening.ended.wait(0.1):
                if opening.progress:
                    self(opening.progress)
        except KeyboardInterrupt:
            self.clear()
            if download := opening.unfinished_download:
                print_notes([describe_paused_download(download)])
            raise
        self.clear()
        print_notes(opening.notices)
        if opening.error:
            raise opening.error
