"""Compare two builds of one model, such as int8 and int4, on your own cases."""

import argparse
import json
from dataclasses import replace
from typing import Any

from engine import InputError
from engine.core.notices import notices_as_json
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.load_options import PRECISIONS
from engine.core.storage import user_path
from engine.evaluation.cases.case import Case
from engine.evaluation.example_pool import with_kept_pool
from engine.experiments.design import Variant
from engine.experiments.fidelity import build_variant, fidelity_experiment, fidelity_report
from engine.experiments.ranking import variant_scores
from engine.experiments.run import VariantBuild
from engine.sources.catalogue import DEFAULT_MODEL
from playground.background.host import Host
from playground.commands import shared
from playground.commands.case_flags import add_column_flags, read_flagged_cases, scoring_by_flags
from playground.store.experiments import ExperimentStore, SavedExperiment
from playground.store.saver import Saver
from playground.wording import findings
from playground.wording.basics import shorten

_DEFAULT_PROMPTS = (
    "Why is the sky blue?",
    "Write a Python function that reverses a string.",
    "What is 17 times 6?",
    "Write two sentences that thank a colleague for their help.",
    "Name three rivers of Europe.",
)
_CHANGES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    parser.add_argument("--precision", type=str.lower, choices=PRECISIONS, help="the precision to convert --model to")
    parser.add_argument("--against", metavar="M", required=True, help="the model or precision to compare with")
    parser.add_argument("--cases", metavar="FILE", type=user_path, help="a file of cases (default: five prompts)")
    add_column_flags(parser)
    shared.add_params_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the report as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    # What is compared must not depend on how much memory is free.
    options = replace(shared.read_load_options(arguments, DEFAULT_MODEL), precision="int8")
    params = shared.read_params(arguments)
    cases = read_flagged_cases(arguments) if arguments.cases else tuple(map(Case.of, _DEFAULT_PROMPTS))
    settings = {"precision": arguments.precision} if arguments.precision else {}
    name, against = build_variant(options.model).name, build_variant(arguments.against)
    builds = Variant(f"{arguments.precision or name} (the reference)", settings), against
    scored = scoring_by_flags(arguments, cases, params)
    params = with_kept_pool(params, scored.cases, [arguments.column])
    (experiment := fidelity_experiment(params, scored, builds)).require_fair()
    saver = Saver()
    saved = ExperimentStore(saver).new(experiment, options, f"{name} against {against.name}")
    with shared.saving_at_exit(saver), Host() as host:
        shared.run_experiment(host, saved)
        _print_report(saved, arguments)


def _print_report(saved: SavedExperiment, arguments: argparse.Namespace) -> None:
    is_scored, cases = bool(saved.run.experiment.scoring.checks), saved.run.experiment.cases
    if not (report := fidelity_report(saved.run)):
        raise InputError("No case could be compared. The notes above say why.")
    scores = zip(("model", "against"), variant_scores(saved.run), strict=True)
    sides = {flag: (saved.run.builds[one.variant.key], one) for flag, one in scores}
    changes = [(cases[first.place.case].prompt, first.text, second.text) for first, second in report.changed]
    if arguments.json:
        figures: dict[str, Any] = {
            "mean_kl": report.mean_kl,
            "top_token_agreement": report.top_token_agreement,
            "changed_answers": len(changes),
            "cases": len(report.pairs),
            "tokens": len(report.drifts),
            "changes": [dict(zip(("prompt", *sides), change, strict=True)) for change in changes],
        }
        for name, (build, scored) in sides.items():
            figures[name] = _as_json(build) | ({"score": scored.score} if is_scored else {})
        print(json.dumps(figures | notices_as_json(saved.run.notices)))
        return
    rows = [["build", *(["right"] if is_scored else []), "size", "tokens/s", "peak memory"]]
    for build, scored in sides.values():
        measured = byte_size(build.file_bytes), f"{build.tokens_per_second:.1f}", byte_size(build.peak_memory_bytes)
        right = [f"{scored.passed} of {scored.total}"] if is_scored else []
        rows.append([findings.describe_build(build), *right, *measured])
    print(findings.describe_fidelity(report, saved.run), shared.format_table(rows), sep="\n")
    for prompt, first, second in changes[:_CHANGES_SHOWN]:
        print(f"\n{shorten(prompt, 100)}\n  model:   {shorten(first, 100)}\n  against: {shorten(second, 100)}")


def _as_json(build: VariantBuild) -> dict[str, Any]:
    return {
        "name": build.model,
        "precision": build.precision or None,
        "provider": build.provider,
        "size_bytes": build.file_bytes,
        "tokens_per_second": build.tokens_per_second,
        "peak_memory_bytes": build.peak_memory_bytes,
    }
