"""Run the sweep of a YAML file, and print each cell's scores."""

import argparse
import json
from dataclasses import replace

from engine import InputError
from engine.core import user_path, write_whole
from engine.sources import DEFAULT_MODEL
from engine.tuning import (
    SCORES,
    SweepRun,
    as_csv,
    as_json_lines,
    by_cell,
    estimate_seconds,
    measure_pace,
    read_sweep_file,
    score,
    show_score,
)
from playground.commands import shared
from playground.wording import describe_estimate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=user_path, help="see docs/compare.md")
    shared.add_model_flag(parser)
    shared.add_load_flags(parser)
    about = "save every reply, as .csv or .jsonl"
    parser.add_argument("--out", metavar="FILE", type=user_path, action="append", default=[], help=about)


def run(arguments: argparse.Namespace) -> None:
    writers = {".csv": as_csv, ".jsonl": as_json_lines}
    for out in arguments.out:
        if out.suffix.lower() not in writers:
            raise InputError(f"--out {out} has no known ending. Use .csv or .jsonl.")
        if out.exists():
            raise InputError(f"{out} exists already. Name a new file, or remove that one first.")
    given, line = read_sweep_file(arguments.file), shared.ProgressLine()
    options = shared.read_load_options(arguments, given.model or DEFAULT_MODEL)
    with shared.opened(options) as model:
        sweep = replace(given.sweep, base=model.folder.under(given.sweep.base))
        shared.print_notes([describe_estimate(sweep.size, estimate_seconds(sweep, measure_pace(model)))])
        sweeping = SweepRun(model, sweep, options.check_memory)
        try:
            sweeping.run(line)
        finally:  # Ctrl+C keeps what is done.
            line.clear()
            shared.print_notes(sweeping.notes)
            _print_cells(sweeping)
            for out in arguments.out:
                write_whole(out, writers[out.suffix.lower()](sweep, sweeping.results))
    if not sweeping.results:
        raise InputError("No reply could be made. The notes above say why.")


def _print_cells(sweeping: SweepRun) -> None:
    rows = [[*sweeping.sweep.axes, "replies", *SCORES]]
    for cell, results in by_cell(sweeping.sweep, sweeping.results).items():
        scores = [show_score(name, score(name, results)) for name in SCORES]
        rows.append([*(json.dumps(value, ensure_ascii=False) for value in cell), str(len(results)), *scores])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(text.rjust(width) for text, width in zip(row, widths, strict=True)))
