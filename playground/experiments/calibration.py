"""The precision report's offer to calibrate int4, which ends in a new report on cases that it has not seen."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from markupsafe import Markup

from engine import GeneratorParams, InputError
from engine.core.notices import Code, Notice
from engine.core.requests.events import ignore_progress
from engine.evaluation.cases.case import Case
from engine.evaluation.example_pool import load_pool
from engine.experiments.design import Variant
from engine.experiments.fidelity import FidelityReport, fidelity_report
from engine.experiments.replies import RunContext
from engine.experiments.run import Run
from engine.experiments.split import stratified
from engine.loading import conversion_provider
from engine.sources.calibrated import calibration_of, new_calibrated_folder
from playground.backend.experiment_task import borrowed_model, start_experiment
from playground.background.tasks import Task
from playground.experiments.viewer import ResultViewer
from playground.store.experiments import SavedExperiment
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Button, Session, SessionState
from playground.web.templates import macros
from playground.wording.basics import count
from playground.wording.calibration import describe_calibration, describe_calibration_plan

if TYPE_CHECKING:
    from engine.calibration.plan import CalibrationPlan

_MIN_CASES = 4
_ON_CASES = "cases"
feature = Feature()
_html = macros("experiments/results.html")


class Calibrating(Task):
    """A calibration that was started from the report `saved`."""

    def __init__(self, saved: SavedExperiment, owner: tuple[str, ...]) -> None:
        super().__init__(f"Calibrating int4 for {saved.cases_name}", owner)
        self.saved = saved


class LastCalibration(SessionState):
    task: Calibrating | None = None


def calibration_offer(session: Session, run: Run) -> Markup:
    """Renders the button, or the progress of the calibration that it started."""
    if not _reference(run):
        return Markup()
    tasks = [*_running(session), session[LastCalibration].task]
    return Markup(_html.calibration(next((task for task in tasks if task and task.saved.run is run), None)))


def _running(session: Session) -> list[Calibrating]:
    return [task for task in session.backend.host.runner.running() if isinstance(task, Calibrating)]


def _reference(run: Run) -> Variant | None:
    """Returns the build that a finished report compares with our plain int4 of the same checkpoint, if it does."""
    if not (run.experiment.is_fidelity and run.ending):
        return None
    builds = [run.builds[variant.key] for variant in run.variants]
    others = [variant for variant, build in zip(run.variants, builds, strict=True) if build.precision != "int4"]
    is_one_checkpoint = all(build.precision and build.model == builds[0].model for build in builds)
    return others[0] if is_one_checkpoint and len(others) == 1 else None


def _halves(run: Run) -> tuple[list[int], list[int]]:
    """Returns the cases to calibrate on, without copies, and those to compare on, whose prompts are others."""
    groups = stratified(run.experiment, range(len(run.experiment.cases)))
    seen, unseen = (groups[1::2], groups[::2]) if len(groups) >= _MIN_CASES else ([], groups)
    return sorted(group[0] for group in seen), sorted(itertools.chain(*unseen))


def _without_examples_of(params: GeneratorParams, cases: Sequence[Case]) -> GeneratorParams:
    """Examples are part of the prompts, so through them the calibration would see the cases that later judge it."""
    examples = [one for one in params.examples if not any(case.prompt in one["user"] for case in cases)]
    pool = load_pool(params.example_pool).without(cases) if params.example_pool else None
    name = pool.keep(params.example_pool) if pool and pool.entries else ""
    return params.replace(examples=examples, example_pool=name)


def _plan(saved: SavedExperiment) -> "CalibrationPlan":
    from engine.calibration.plan import CalibrationPlan  # The converter is slow to import.

    return CalibrationPlan.of(saved.load.model, conversion_provider(saved.load.provider), ignore_progress)


@feature.action("offer-calibration", is_slow=True)
def _offer(session: Session, action: Action) -> None:
    with session.sessions.lock:
        saved = session[ResultViewer].current()
    text, (seen, unseen) = describe_calibration_plan(_plan(saved)), _halves(saved.run)
    buttons = [Button("Calibrate on general text", "calibrate")]
    if seen:
        text += f" It can learn from {count(len(seen), 'case')}, and is then compared on the other {len(unseen):,}."
        buttons.insert(0, Button("Calibrate on my cases", "calibrate", _ON_CASES))
    with session.sessions.lock:
        session.alert = Alert(text, "offer", tuple(buttons))


@feature.action("calibrate")
def _start(session: Session, action: Action) -> None:
    saved, host = session[ResultViewer].current(), session.backend.host
    run, experiment = saved.run, saved.run.experiment
    if not (reference := _reference(run)):
        raise InputError("This is not a finished report on int4. Show that report, and press Calibrate int4 again.")
    if _running(session):
        raise InputError("Another calibration is running. Wait for it, or stop it first.")
    seen, unseen = _halves(run) if action.subject == _ON_CASES else ([], list(range(len(experiment.cases))))

    def work(task: Calibrating) -> None:
        plan = _plan(saved)
        out = new_calibrated_folder(plan.name, saved.cases_name if seen else "")
        context = RunContext(task.report, task.cancelled.is_set, task.owner, saved.load.check_memory, saved.cases_name)
        cases, judges = (tuple(experiment.cases[number] for number in half) for half in (seen, unseen))
        params = _without_examples_of(experiment.base, judges)
        plan.run(out, lambda: borrowed_model(host, saved, reference.build, task), cases, params, context)
        builds = reference, Variant("calibrated int4", {"model": str(out)})
        design = replace(experiment, cases=judges, listed=builds)
        report = session.backend.experiments.new(design, saved.load, f"{saved.cases_name}, against calibrated int4")
        record = calibration_of(out)
        assert record
        text = f"{describe_calibration(record)} It saw none of the cases below. {_plain_result(run, unseen)}"
        report.run.add_notices(Notice(Code.CALIBRATED, text.strip()))
        with session.sessions.lock:
            start_experiment(host, report, task.owner)
            if session[ResultViewer].saved is saved:
                session[ResultViewer].show(report)

    session[LastCalibration].task = host.runner.start(Calibrating(saved, session.owner), work)


def _plain_result(run: Run, cases: list[int]) -> str:
    """Says how the plain int4 build did on these cases, if the earlier report measured it against the same build."""
    whole, wanted = fidelity_report(run), set(cases)
    pairs = [pair for pair in whole.pairs if pair[0].place.case in wanted] if whole else []
    if _reference(run) is not run.variants[0] or not pairs:
        return ""
    report, verdicts = FidelityReport(pairs), [one.is_right for _, one in pairs if one.is_right is not None]
    score = f" and {sum(verdicts):,} of {len(verdicts):,} right" if verdicts else ""
    changed = count(len(report.changed), "answer")
    return f"On them, plain int4 changed {changed}, with a mean KL of {report.mean_kl:.4f}{score}."
