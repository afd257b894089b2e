"""Run a bundle's own Python on its cases in onnxruntime-genai, and compare the replies with the recorded ones."""

import argparse
import json
from typing import Any

from engine import EngineError, InputError
from engine.core.storage import user_path
from engine.experiments.bundling import VerifiedBundle
from engine.shipping.bundle_format import read_manifest, read_recorded_cases
from engine.shipping.verify import environment_for, rerun_bundle
from playground.background.interrupts import sigterm_as_ctrl_c
from playground.commands import shared
from playground.commands.gate import read_least_score
from playground.wording import bundles
from playground.wording.basics import count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", type=user_path, help="a bundle, whose Python is run")
    about = "exit with 1 only if the score is less than this, such as 0.8; default: if any reply differs"
    parser.add_argument("--fail-under", metavar="SCORE", help=about)
    about = "the version of onnxruntime-genai to try; default: the bundle's own"
    parser.add_argument("--genai-version", metavar="VERSION", default="", help=about)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    least, manifest = read_least_score(arguments.fail_under), read_manifest(arguments.folder)
    if least is not None and not any(case.counts for case in read_recorded_cases(arguments.folder)):
        raise InputError("--fail-under needs a score, but the bundle's cases have no answers. Export it with --cases.")
    if not (environment := environment_for(manifest, arguments.genai_version)).is_installed:
        shared.print_notes([bundles.describe_download(environment)])
    with sigterm_as_ctrl_c(), shared.ProgressLine() as progress:
        found = rerun_bundle(arguments.folder, arguments.genai_version, progress, lambda: False)
    verified = VerifiedBundle(arguments.folder, found)
    print(json.dumps(_as_json(verified)) if arguments.json else _as_text(verified))
    if least is not None and (verified.score or 0) < least:
        raise EngineError(f"The score in {found.package} is {verified.score:.1%}, which is under {least:.1%}.")
    if failed := [one for one in found.reruns if one.error]:
        raise EngineError(f"{count(len(failed), 'case')} raised an error in {found.package}: {failed[0].error}")
    if least is None and verified.unexpected_differences:
        raise EngineError(f"{len(verified.differences):,} of the replies are not the recorded ones.")


def _as_text(verified: VerifiedBundle) -> str:
    lines = [bundles.describe_sameness(verified), *(f"{name}: {text}" for name, text in bundles.figures(verified))]
    differences = verified.unexpected_differences
    for number, one in differences[: bundles.MOST_SHOWN]:
        texts = {"question": one.case.question, **bundles.both_replies(one)}
        lines += [
            "",
            f"Case {number}",
            *(f"  {name}: {json.dumps(text, ensure_ascii=False)}" for name, text in texts.items()),
        ]
    more = len(differences) - bundles.MOST_SHOWN
    return "\n".join(lines + (["", f"--json lists the {more:,} others too."] if more > 0 else []))


def _as_json(verified: VerifiedBundle) -> dict[str, Any]:
    found, figures = verified.found, ("first_token_seconds", "tokens_per_second", "peak_memory_bytes", "load_seconds")
    return {
        "total": len(found.reruns),
        "same": found.same,
        "score": verified.score,
        "scored_cases": len(verified.verdicts),
        **{name: getattr(found, name) for name in figures},
        "package": found.package,
        "is_sampled": found.manifest.is_sampled,
        "differences": [
            {"case": number, "question": one.case.question, **bundles.both_replies(one)}
            for number, one in verified.differences
        ],
    }
