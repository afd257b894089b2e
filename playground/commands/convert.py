"""Convert a safetensors model to an onnxruntime-genai folder."""

import argparse
import os
from pathlib import Path

from engine import InputError
from engine.core.options.presets import DEFAULT_PRESET
from engine.core.requests.load_options import PRECISIONS, LoadOptions
from engine.core.storage import user_path
from engine.evaluation.example_pool import with_kept_pool
from engine.experiments.replies import RunContext
from engine.loading import conversion_provider, convert_to
from playground.background.interrupts import sigterm_as_ctrl_c
from playground.commands import shared
from playground.commands.case_flags import add_column_flags, read_flagged_cases, scoring_by_flags

_GENERAL_TEXT = object()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a folder or Hub id with safetensors weights")
    parser.add_argument("out", metavar="OUT", help="the folder to write, which must be new or empty")
    about = "the precision of the converted weights; default: int8, or int4 with --calibrate"
    parser.add_argument("--precision", type=str.lower, choices=PRECISIONS, help=about)
    shared.add_provider_flag(parser, default="cpu")
    about = "fit int4's rounding to general text that the model writes, and to the cases in FILE; takes minutes"
    parser.add_argument(
        "--calibrate", dest="cases", metavar="FILE", nargs="?", const=_GENERAL_TEXT, type=_file_of_cases, help=about
    )
    add_column_flags(parser, "FILE")
    shared.add_params_flags(parser)
    about = "calibrate even if the memory estimate says that there is not enough"
    parser.add_argument("--force", dest="check_memory", action="store_false", help=about)


def _file_of_cases(text: str) -> Path:
    """Refuses the model that `--calibrate SOURCE OUT` gives as FILE, where argparse would only miss OUT."""
    if not os.path.exists(path := user_path(text)) or path.is_dir():  # noqa: PTH110 - Path's raises on a long name
        raise argparse.ArgumentTypeError(
            f"there is no file of cases {text}. Check the path, or for general text alone put --calibrate last."
        )
    return path


def run(arguments: argparse.Namespace) -> None:
    out, provider = user_path(arguments.out).resolve(), conversion_provider(arguments.provider)
    is_for_cases = arguments.column or arguments.answer or arguments.encoding or arguments.set
    if (is_for_cases or arguments.preset != DEFAULT_PRESET) and not isinstance(arguments.cases, Path):
        raise InputError("--preset, --set and the flags for columns apply only to cases. Add --calibrate FILE.")
    with shared.ProgressLine() as progress:
        if arguments.cases:
            _calibrate(arguments, out, provider, progress)
        else:
            convert_to(arguments.source, out, arguments.precision or "int8", provider, progress)
    print(out)


def _calibrate(arguments: argparse.Namespace, out: Path, provider: str, progress: shared.ProgressLine) -> None:
    from engine.calibration.plan import CalibrationPlan  # The converter is slow to import.
    from playground.wording.calibration import describe_calibration_plan

    if arguments.precision not in (None, "int4"):
        raise InputError(f"Only int4 is calibrated, not {arguments.precision}. Leave out --precision or --calibrate.")
    params, has_file = shared.read_params(arguments), isinstance(arguments.cases, Path)
    cases = read_flagged_cases(arguments, has_results=False) if has_file else ()
    if params.example_pool:
        cases = scoring_by_flags(arguments, cases, params).cases
        params = with_kept_pool(params, cases, [arguments.column])
    plan = CalibrationPlan.of(arguments.source, provider, progress)
    plan.require_room(out, check_memory=arguments.check_memory)
    progress.clear()
    shared.print_notes([describe_calibration_plan(plan)])
    options = LoadOptions(arguments.source, "cpu", check_memory=arguments.check_memory)
    context = RunContext(progress, check_memory=arguments.check_memory, title=arguments.cases.name if has_file else "")
    with sigterm_as_ctrl_c():
        plan.run(out, lambda: shared.open_model(options), cases, params, context)
