"""Train a LoRA adapter on a file of cases with answers. --model opens the result."""

import argparse
import json
from contextlib import nullcontext
from dataclasses import replace

from engine import InputError
from engine.core.notices import notices_as_json
from engine.core.storage import require_unused, user_path
from engine.evaluation.example_pool import with_kept_pool
from engine.experiments.design import Experiment
from engine.experiments.execution import run_experiment
from engine.experiments.ranking import VariantScore, variant_scores
from engine.experiments.replies import RunContext
from engine.experiments.run import Run
from engine.experiments.search_space import settings_to_train_for
from engine.experiments.split import stratified
from engine.experiments.training.chat_check import check_chat, describe_chat_check, everyday_replies
from engine.experiments.training.plan import TrainingPlan, plan_training
from engine.experiments.training.trainer import Training
from engine.handle import ModelHandle
from engine.sources.trained import training_record
from playground.background.interrupts import sigterm_as_ctrl_c
from playground.commands import shared
from playground.commands.case_flags import add_column_flags, read_flagged_cases, scoring_by_flags
from playground.wording.findings import describe_task
from playground.wording.teaching import describe_plan


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_load_flags(parser)
    parser.add_argument("--cases", metavar="FILE", type=user_path, required=True, help="the cases, with their answers")
    add_column_flags(parser)
    about = "a new folder for the adapter; if a training was stopped there, it goes on"
    parser.add_argument("--out", metavar="FOLDER", type=user_path, required=True, help=about)
    parser.add_argument(
        "--epochs", metavar="N", type=int, help="how often each case is learned; default: by their number"
    )
    shared.add_params_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")


def run(arguments: argparse.Namespace) -> None:
    out, params = arguments.out.resolve(), shared.read_params(arguments)
    if arguments.epochs is not None and not 1 <= arguments.epochs <= 1000:
        raise InputError(f"--epochs is {arguments.epochs}. Give a number from 1 to 1000, or leave it out.")
    if not training_record(out):
        require_unused(out)
    scored = scoring_by_flags(arguments, read_flagged_cases(arguments), params)
    params = with_kept_pool(params, scored.cases, [arguments.column])
    experiment = Experiment(params, scored.cases, checks=scored.checks, task_name=scored.task)
    experiment.require_fair()
    shared.print_notes([describe_task(experiment)])
    options, line = shared.read_load_options(arguments), shared.ProgressLine()
    context = RunContext(line, check_memory=options.check_memory)
    with sigterm_as_ctrl_c(), shared.open_model(options) as model:
        plan = _plan(model, experiment, arguments.epochs)
        shared.print_notes([describe_plan(plan)])
        training, before, options = Training.of(plan), everyday_replies(model), model.options
        model.close()  # The training may need its memory.
        with line:
            training.run(out, arguments.cases.name, context, lambda step: None)
    with shared.open_model(replace(options, model=str(out))) as model, line:
        notices = check_chat(out, before, everyday_replies(model))
        score, precision = _score(model, experiment, plan, context), model.options.precision
    record = training_record(out)
    assert record and record.chat
    shared.print_notes([describe_chat_check(record.chat)])
    if arguments.json:
        validation = {"passed": score.passed, "total": score.total, "score": score.score}
        report = {"adapter": str(out), "precision": precision, "validation": validation, **record.model_dump()}
        print(json.dumps(report | notices_as_json(notices)))
        return
    if score.total:
        print(f"Merged and in {precision}, it gets {score.passed} of the {score.total} validation cases right.")
    print(f'The adapter is in {out}. Open it with --model "{out}" --preset "{out / "preset.yaml"}".')


def _plan(model: ModelHandle, experiment: Experiment, epochs: int | None) -> TrainingPlan:
    groups = stratified(experiment, (at for at, is_copy in enumerate(experiment.is_copy) if not is_copy))
    cases = [experiment.cases[number] for group in groups for number in group]
    params = settings_to_train_for(experiment.params(experiment.variants[0]), experiment.task.recipe(), model)
    return plan_training(model, params, experiment.scoring, cases, epochs)


def _score(model: ModelHandle, experiment: Experiment, plan: TrainingPlan, context: RunContext) -> VariantScore:
    """Scores the trained model on the validation cases, if any check can judge their replies."""
    cases = tuple(case for case in plan.validation if not experiment.scoring.why_unscorable(case))
    run = Run(replace(experiment, base=plan.params, cases=cases or experiment.cases))
    if cases:
        run_experiment(run, lambda build: nullcontext(model), context)
    return variant_scores(run)[0]
