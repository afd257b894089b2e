"""Run the experiment of a YAML file, and print each variant's scores."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine import InputError
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import require_writable, user_path, write_whole, writing
from engine.experiments.axes import value_name
from engine.experiments.design import Axis, Experiment, Variant
from engine.experiments.estimate import estimate_seconds, measure_throughput
from engine.experiments.execution import require_runnable
from engine.experiments.ranking import VariantScore, baseline, held_out, ranked, standings
from engine.experiments.result_files import as_csv, as_json_lines
from engine.experiments.results import SCORES, score, show_score
from engine.experiments.run import Run
from engine.experiments.sweep_file import read_sweep_file
from engine.sources.catalogue import DEFAULT_MODEL
from playground.backend.experiment_task import load_of
from playground.background.interrupts import terminating_like_ctrl_c
from playground.commands import shared
from playground.store.experiments import ExperimentStore
from playground.wording import findings

_WRITERS = {".csv": as_csv, ".jsonl": as_json_lines}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=user_path, help="see docs/compare.md")
    shared.add_model_flag(parser)
    shared.add_load_flags(parser)
    about = "save every reply as it comes, as .csv or .jsonl"
    parser.add_argument("--out", metavar="FILE", type=user_path, action="append", default=[], help=about)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--resume", action="store_true", help="go on from the last run of this very experiment")


def run(arguments: argparse.Namespace) -> None:
    for out in arguments.out:
        if out.suffix.lower() not in _WRITERS:
            raise InputError(f"--out {out} has no known ending. Use .csv or .jsonl.")
        require_writable(out)
        if out.exists() and not arguments.resume:
            raise InputError(f"{out} exists already. Name a new file, remove that one, or go on with --resume.")
    given, store = read_sweep_file(arguments.file), ExperimentStore()
    design, first = findings.describe_design(given.experiment), findings.describe_case(given.cases.cases[0], 200)
    read = [*given.notes, design, findings.describe_cases(given.cases), f"The first is {first}", *given.cases.notes]
    shared.print_notes(filter(None, read))
    options = _with_common_build(shared.read_load_options(arguments, given.model or DEFAULT_MODEL), given.experiment)
    with terminating_like_ctrl_c(), shared.hosted(options) as host:
        model = host.current()
        experiment = replace(given.experiment, base=model.folder.with_model_defaults(given.experiment.base))
        load = load_of(model)
        require_runnable(model, experiment)
        saved = store.last_like(experiment, load) if arguments.resume else None
        if arguments.resume and not saved:
            raise InputError(
                "This experiment has not been run here with that model, or it has changed. Leave out --resume."
            )
        saved = saved or store.new(experiment, load, arguments.file.name)
        if not experiment.optimize:
            seconds = estimate_seconds(experiment, measure_throughput(model))
            shared.print_notes([findings.describe_estimate(experiment.size, seconds)])
        files = _ResultFiles(saved.run, list(dict.fromkeys(arguments.out)))
        try:
            files.write_in_order()
            shared.follow(host, saved, files.add_new)
        finally:  # Ctrl+C keeps what is done.
            print(json.dumps(_as_json(saved.run)) if arguments.json else _as_text(saved.run))
            files.write_in_order()
    if not saved.run.results:
        raise InputError("No reply could be made. The notes above say why.")
    if failures := [note.text for note in saved.run.notes if note.variant]:
        raise InputError(failures[0])


def _with_common_build(options: LoadOptions, experiment: Experiment) -> LoadOptions:
    """A model that no variant uses is not opened."""
    builds = [variant.build for variant in experiment.variants] or [{}]
    return replace(options, **{name: value for name, value in builds[0].items() if all(name in one for one in builds)})


class _ResultFiles:
    """They grow with each result, so that even a kill loses none."""

    def __init__(self, run: Run, paths: Sequence[Path]) -> None:
        self._run, self._paths, self._written = run, paths, 0

    def add_new(self) -> None:
        known, new = {variant.key for variant in self._run.variants}, list(self._run.results.values())[self._written :]
        # A trial's results wait until it is listed.
        if new := new[: next((at for at, one in enumerate(new) if one.place.variant not in known), len(new))]:
            for path in self._paths:
                with writing(path), path.open("a", encoding="utf-8", errors="replace", newline="") as file:
                    file.write(_WRITERS[path.suffix.lower()](self._run, new, self._written > 0))
            self._written += len(new)

    def write_in_order(self) -> None:
        if results := self._run.in_order():
            for path in self._paths:
                write_whole(path, _WRITERS[path.suffix.lower()](self._run, results))
            self._written = len(results)


def _as_text(run: Run) -> str:
    experiment, found = run.experiment, held_out(run)
    is_grid = not (experiment.listed or experiment.optimize) and experiment.axes
    headings = [axis.setting for axis in experiment.axes] if is_grid else ["variant"]
    rows = [[*headings, "replies", *SCORES, "interval", "seconds"]]
    for one in ranked(run) if experiment.optimize else standings(run):
        names = [_shown(axis, one.variant) for axis in experiment.axes] if is_grid else [one.variant.name]
        interval = "{:.0%}-{:.0%}".format(*one.interval) if one.interval else "–"
        scores = [show_score(name, score(name, one.results)) for name in SCORES]
        rows.append([*names, str(len(one.results)), *scores, interval, f"{one.seconds:.1f}"])
    # Programs read the table, so the words go beside the notes.
    verdict = findings.describe_held_out(found) if found else findings.describe_lead(ranked(run))
    legend = [
        f"{axis.setting} {name} is {json.dumps(value, ensure_ascii=False)}"
        for axis in experiment.axes
        for name, value in axis.values.items()
        if name.startswith("#")
    ]
    winner = f"The winner, {run.winner.name}, sets {json.dumps(run.winner.written)}" if run.winner else ""
    usual = "" if found else findings.describe_baseline(run)
    shared.print_notes(filter(None, [*legend, findings.describe_aim(experiment), usual, winner, verdict]))
    return shared.table(rows)


def _shown(axis: Axis, variant: Variant) -> str:
    """A value, unless the file gives it a name."""
    value = variant.settings[axis.setting]
    name = next(name for name, own in axis.values.items() if own == value)
    return json.dumps(value, ensure_ascii=False) if name == value_name(value) or name.startswith("#") else name


def _as_json(run: Run) -> dict[str, Any]:
    order, usual = ranked(run), baseline(run.experiment, run.scored_cases)
    pruned = {trial.variant.key: trial.is_pruned for trial in run.trials}
    cells = {
        one.variant.key: _cell(one) | ({"pruned": pruned[one.variant.key]} if pruned else {}) for one in standings(run)
    }
    best = run.winner or next((one.variant for one in order if one.total), None)
    report = {
        "cells": list(cells.values()),
        "best": best and cells[best.key],
        "baseline": usual and {"answer": usual.answer, "score": usual.score},
        "verdict": findings.describe_lead(order),
        "notes": [note.text for note in run.notes],
    }
    if found := held_out(run):
        report["verdict"] = findings.describe_held_out(found)
        report["held_out"] = {
            "cases": len(found.best.marks),
            "start": _cell(found.start),
            "best": _cell(found.best),
            "baseline": found.baseline and {"answer": found.baseline.answer, "score": found.baseline.score},
            "p_value": found.over_start.p_value,
            "real_gain": found.is_real_gain,
        }
    return report


def _cell(one: VariantScore) -> dict[str, Any]:
    figures = {name: getattr(one, name) for name in ("passed", "total", "score", "interval", "seconds")}
    return {"name": one.variant.name, "settings": one.variant.written, **figures}
