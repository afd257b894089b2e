"""Export the settings as a bundle to ship, a genai_config.json, a Python or C# program, or a preset."""

import argparse
from dataclasses import replace

from engine import GeneratorParams, InputError
from engine.core.notices import texts_of
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import require_unused, user_path
from engine.evaluation.cases.reading import UnclearColumnError, read_cases
from engine.evaluation.example_pool import with_kept_pool
from engine.evaluation.scoring import UnclearAnswerError, choose_scoring
from engine.experiments.bundling import most_pictures, params_for_all
from engine.experiments.design import Experiment, template_columns
from engine.experiments.replies import RunContext
from engine.experiments.sweep_file import read_sweep_file
from engine.loading import can_run_on, model_to_ship
from engine.shipping.exports import FORMATS, PROMPT_ALLOWANCE, export
from engine.shipping.plan import Destination, plan_export
from engine.shipping.programs import Programs
from engine.shipping.runtimes import runtime_for
from engine.sources.locate import full_name
from playground.backend.bundles import BundleOrder
from playground.commands import shared
from playground.wording import findings
from playground.wording.bundles import describe_bundle

_BUNDLE = "bundle"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model_flag(parser)
    shared.add_provider_flag(parser, default="auto")
    parser.add_argument("--windows-ml", action="store_true", help="use onnxruntime-genai's Windows ML packages")
    shared.add_params_flags(parser)
    about = "a bundle goes to --out, and the other formats are printed"
    parser.add_argument("--to", required=True, type=str.lower, choices=(_BUNDLE, *FORMATS), help=about)
    parser.add_argument("--leave-out", action="store_true", help="do without the options that cannot be exported")
    parser.add_argument("--out", metavar="FOLDER", type=user_path, help="for bundle: a new folder, or a .zip file")
    about = "for bundle: the cases to run and keep, or a sweep file (.yaml) that says how to read and score them"
    parser.add_argument("--cases", metavar="FILE", type=user_path, help=about)
    about = "for genai-config: how many tokens max_length allows for the prompt; default: %(default)s"
    parser.add_argument("--prompt-tokens", metavar="N", type=int, default=PROMPT_ALLOWANCE, help=about)


def run(arguments: argparse.Namespace) -> None:
    params, destination = shared.read_params(arguments), None
    if arguments.prompt_tokens < 1:
        raise InputError(f"--prompt-tokens is {arguments.prompt_tokens}. Give your longest prompt's length, 1 or more.")
    if arguments.to != "preset" and arguments.model is None:
        raise InputError(f"An export to {arguments.to} needs a model. Name one with --model.")
    if arguments.to == _BUNDLE:
        _export_bundle(arguments, params)
        return
    if arguments.out or arguments.cases:
        raise InputError(f"--out and --cases are for --to bundle. An export to {arguments.to} is printed.")
    if arguments.to != "preset":
        destination = _destination(arguments)
        params = destination.folder.with_model_defaults(with_kept_pool(params))
    result = export(arguments.to, params, destination, arguments.prompt_tokens, leave_out=arguments.leave_out)
    shared.print_notes(result.notices)
    print(result.text, end="")


def _destination(arguments: argparse.Namespace) -> Destination:
    with shared.ProgressLine() as progress:
        folder, provider = model_to_ship(arguments.model, arguments.provider, progress)
    shared.print_notes(folder.notices)
    return Destination(folder, runtime_for(provider, windows_ml=arguments.windows_ml))


def _export_bundle(arguments: argparse.Namespace, params: GeneratorParams) -> None:
    if arguments.out is None:
        raise InputError("A bundle needs a place. Name a new folder, or a .zip file, with --out.")
    require_unused(arguments.out)
    experiment = _read_experiment(arguments, params) if arguments.cases else None
    destination = _destination(arguments)
    params = destination.folder.with_model_defaults(experiment.base if experiment else with_kept_pool(params))
    pictures = most_pictures(experiment.cases if experiment else ())
    plan = plan_export(params, destination, leave_out=arguments.leave_out, pictures=pictures)
    shared.print_notes(plan.notices)
    order = BundleOrder(arguments.out.resolve().stem, Programs(plan), experiment or ())
    provider = destination.runtime.provider if can_run_on(destination.runtime.provider) else "cpu"
    options = LoadOptions(str(destination.folder.path), provider=provider)
    with shared.open_model(options) as model, shared.ProgressLine() as progress:
        origin = replace(model.origin, source=full_name(arguments.model))
        cases = order.write(arguments.out, model, origin, RunContext(progress))
    shared.print_notes(cases.notices)
    print(f"{describe_bundle(cases.cases, cases.scoring)} It is in {arguments.out}.")


def _read_experiment(arguments: argparse.Namespace, params: GeneratorParams) -> Experiment:
    """Returns the cases of --cases, with how they are scored. A sweep file's own settings are not used."""
    if arguments.cases.suffix.lower() in (".yaml", ".yml"):
        sweep = read_sweep_file(arguments.cases)
        own, cases = sweep.experiment, sweep.cases
        scored_cases, checks, task = own.cases, own.checks, own.task_name
    else:
        try:
            cases = read_cases(arguments.cases)
            scored = choose_scoring(cases.cases, taken=template_columns(params, (), ()))
        except (UnclearAnswerError, UnclearColumnError) as error:
            remedy = "Give --cases a sweep file that names the columns, with `cases`, `column` and `answer`."
            raise InputError(f"{error.cause} {remedy}") from None
        scored_cases, checks, task = scored.cases, scored.checks, scored.task
    params = with_kept_pool(params, scored_cases, next(iter(cases.layouts), ()))
    experiment = Experiment(params_for_all(params, scored_cases), scored_cases, checks=checks, task_name=task)
    about = [findings.describe_cases(cases), *texts_of(cases.notices), findings.describe_task(experiment)]
    shared.print_notes(filter(None, about))
    return experiment
