"""The experiment form's time estimate, and the buttons that start each kind of experiment."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from engine import EngineError, InputError
from engine.core.notices import Code, Notice
from engine.core.requests.load_options import LoadOptions
from engine.core.requests.origin import Origin
from engine.evaluation.cases.case import Case
from engine.evaluation.cases.writing import as_records
from engine.evaluation.example_pool import kept_pool
from engine.evaluation.scoring import ScoredCases, UnclearAnswerError
from engine.experiments.axes import read_seeds
from engine.experiments.design import Experiment, Optimize, Variant
from engine.experiments.estimate import Throughput, estimate_seconds, measure_throughput
from engine.experiments.execution import require_runnable
from engine.experiments.fidelity import build_variant, fidelity_experiment
from engine.experiments.search import training_plan_for
from engine.experiments.search_space import DEFAULT_FOR_ANSWERS, DEFAULT_FOR_ENDINGS, SEARCHABLE
from engine.experiments.split import split_cases
from engine.experiments.sweep_file import read_optimize
from engine.experiments.untold_task import TOLD_THE_TASK, is_task_untold, settings_that_tell, with_task_told
from engine.shipping.obstacles import can_ship
from playground.backend.experiment_task import load_options_of, start_experiment
from playground.background.tasks import Task
from playground.config.open_in_config import has_lent_settings, own_params
from playground.experiments.cases import ALERT_VIEW, ANSWERS, COLUMN, FILE, SEPARATOR, TASK, TEST_FILE, CaseForm
from playground.experiments.items import TAB, items
from playground.experiments.sheet import SheetForm
from playground.experiments.variants import AXES, LISTED, typed_axes, typed_variants
from playground.experiments.viewer import ResultViewer
from playground.store.tabs import store_text
from playground.web.background_value import BackgroundValue
from playground.web.feature import Action, Feature, Value
from playground.web.session import Alert, Button, Session, SessionState
from playground.web.templates import alert_in, macros, parts
from playground.wording.basics import count, shorten
from playground.wording.findings import describe_design, describe_estimate, describe_settings
from playground.wording.teaching import describe_plan

_PIPE_NOTICE = Notice(
    Code.LIKELY_MISTAKE, 'The check treats | as part of the text. To accept any of several texts, write ["one", "two"].'
)
_NOT_LENT = " Those are your own settings. To use the opened case's instead, press “Keep these” on the Config tab."
_UNTOLD_OFFER = Alert(
    "Your settings do not tell the model its labels or fields. Unless it was trained for them, both builds will score "
    "about 0%. The task's own prompt can tell it, for this comparison only.",
    "offer",
    (
        Button("Tell it the task", "run-experiment", "fidelity-told"),
        Button("Keep my settings", "run-experiment", "fidelity-untold"),
    ),
    place=ALERT_VIEW,
)
_FIELDS_OF_THE_DESIGN = ("item-", "check", "seeds", "search-", "may-")
_TYPING_SECONDS = 0.15
feature = Feature({"seeds": "1", "against": "int4"})
feature.defaults |= {"search-trials": "20", "search-minutes": "", "search-examples": "8"}
feature.view(ALERT_VIEW, TAB)(partial(alert_in, ALERT_VIEW))
_html = macros("experiments/form.html")


class ExperimentForm(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.estimate = BackgroundValue[tuple[str, str]](self.host.runner)
        self._throughput: tuple[Origin, Throughput] | None = None

    def snapshot(self, kind: str) -> Callable[[], Experiment]:
        """Copies the form's current values, and returns a slow function that builds an Experiment from that copy."""
        session, read = self.session, partial(feature.read, self.session)
        base, choices = own_params(session), session[SheetForm].choices()

        test_file, column = session[CaseForm].reading(TEST_FILE), session.text(COLUMN).split(SEPARATOR)

        def scored(test: Sequence[Case] = ()) -> ScoredCases:
            found = choices.scored(test)
            return replace(found, cases=self.backend.experiments.with_overrulings(found.cases))

        if kind.startswith("fidelity"):
            if not (against := read("against").strip()):
                raise InputError("There is no build to compare with. Type a precision such as int4, or a model folder.")
            model = self.host.current()
            loaded = model.options.precision if model.folder.is_converted else model.name
            builds = Variant(f"{loaded} (as loaded)"), build_variant(against)
            return lambda: fidelity_experiment(base, scored(), builds)
        axes, listed, seeds = typed_axes(session), typed_variants(session), read_seeds(read("seeds"))

        def build(optimize: Optimize | None = None) -> Experiment:
            test = test_file.cases() if test_file and optimize else ()
            found = scored(test)
            design = (base, found.cases, axes, listed, seeds, found.checks, optimize)
            experiment = Experiment(*design, task_name=found.task, replies=choices.replies, test_count=len(test))
            reading = base.prompt_template, found.cases, column
            return experiment.with_pools(lambda name: kept_pool(name, *reading, anywhere=False))

        if kind == "run":
            loaded_model = self.host.model
            return (lambda: with_task_told(build(), loaded_model)) if loaded_model else build
        budget = {key: text for key in ("trials", "minutes", "examples") if (text := read(f"search-{key}").strip())}
        optimize, ticks = replace(read_optimize(budget, "The search"), train=kind == "train"), dict(session.fields)

        def search() -> Experiment:
            experiment = build(optimize)
            ticked = _ticked(ticks, experiment.aims_at_answers)
            options = tuple(name for name in SEARCHABLE if ticked[f"may-{name}"])
            if not (options or axes or listed):
                raise InputError("The search has nothing to change. Tick an option, or vary a setting.")
            experiment = replace(experiment, optimize=replace(optimize, options=options))
            split_cases(experiment)  # Raises InputError if the experiment cannot be searched.
            return experiment

        return search

    def estimated_seconds(self, experiment: Experiment) -> float | None:
        """Estimates how long the experiment will take, or returns None if the model is too busy for a first timing."""
        model = self.host.current()
        require_runnable(model, experiment)
        if self._throughput is None or self._throughput[0] != model.origin:
            if not model.is_idle:
                return None
            self._throughput = (model.origin, measure_throughput(model))
        return estimate_seconds(experiment, self._throughput[1])


def _ticked(fields: dict[str, Value], has_expected: bool) -> dict[str, Value]:
    """Returns the checkboxes for which options an automatic search may tune. Defaults depend on `has_expected`."""
    usual = DEFAULT_FOR_ANSWERS if has_expected else DEFAULT_FOR_ENDINGS
    return {f"may-{name}": fields.get(f"may-{name}", name in usual) for name in SEARCHABLE}


feature.show(lambda session: _ticked(session.fields, session[SheetForm].has_answers))


@feature.view("search-options", TAB)
def _search_options(session: Session) -> str:
    return str(_html.search_options([(name, can_ship(name)) for name in SEARCHABLE]))


feature.view("estimate", TAB)(lambda session: _estimate(session)[0])
feature.view("run-cost", TAB)(lambda session: str(_html.cost(_estimate(session)[1])))


def _estimate(session: Session) -> tuple[str, str]:
    """Returns the HTML that describes the experiment, and a line on how long Run takes, which stays beside Run."""
    form, model, against = session[ExperimentForm], session.backend.host.model, session.text("check-against")
    has_pipe = session.text("check") == "contains" and "|" in against and not against.startswith('["')

    def estimate(task: Task) -> tuple[str, str]:
        task.pause(_TYPING_SECONDS)
        source.cases()
        task.pause(0)  # The form may have changed while its file was read.
        experiment, start, cost = build_experiment(), "", ""
        if experiment.replies:
            summary = f"{count(experiment.size, 'given text')} to score, for which no model is needed."
        else:
            summary = describe_design(experiment)
            cost = describe_estimate(experiment, form.estimated_seconds(experiment))
            with suppress(InputError):  # The search's own button says why there can be none.
                if search := build_search and build_search():
                    summary += f" {describe_estimate(search, form.estimated_seconds(search))}"
            start = f"It starts from {describe_settings(experiment.base)}.{_NOT_LENT if is_lent else ''}"
        notices = experiment.notices() + ([_PIPE_NOTICE] if has_pipe else [])
        return str(_html.estimate(summary.strip(), notices, start)), cost

    try:
        source, build_experiment = session[CaseForm].source(), form.snapshot("run")
        if not (source.file or source.typed):
            return str(_html.estimate("There are no cases yet.", ())), ""
        if isinstance(session[SheetForm].error, UnclearAnswerError):
            return "", ""
        build_search, is_lent = None, has_lent_settings(session)
        with suppress(InputError):
            build_search = form.snapshot("search")
        typed = {name: value for name, value in session.fields.items() if name.startswith(_FIELDS_OF_THE_DESIGN)}
        lists = [items(session, name) for name in (AXES, LISTED)]
        is_busy = bool(session.backend.host.runner.listed())
        test_file = session[CaseForm].reading(TEST_FILE)
        key = (session[SheetForm].choices(), test_file, typed, lists, own_params(session), is_lent, id(model), is_busy)
        return form.estimate.get(key, estimate) or (str(_html.estimate("Estimating…", ())), "")
    except EngineError as error:
        is_shown = error is session[CaseForm].file_error or (session.alert and session.alert.text == str(error))
        return "" if is_shown else str(parts.notice(str(error), "error")), ""


@feature.view(TEST_FILE, TAB)
def _test_file(session: Session) -> str:
    if not (reading := session[CaseForm].reading(TEST_FILE)):
        return ""
    cases, error = reading.result, reading.task.error
    summary = cases and f"{cases.source}: {count(len(cases.cases), 'case')} to hold out"
    return str(_html.test_file(reading.file, summary, str(error or ""))) + str(
        parts.notices(cases.notices if cases else ())
    )


@feature.action("offer-training", place=ALERT_VIEW, is_slow=True)
def _offer_training(session: Session, action: Action) -> None:
    """Says what the training will download and take. It starts only when the user agrees."""
    with session.sessions.lock:
        build, model = session[ExperimentForm].snapshot("train"), session.backend.host.current()
    require_runnable(model, experiment := build())
    plan = training_plan_for(experiment, model)
    if model.options.check_memory:
        plan.require_memory()
    text = f"{describe_plan(plan)} A search comes first, so that you see whether the training beats the best prompt."
    _make_offer(session, Alert(text, "offer", (Button("Start training", "run-experiment", "train"),), place=ALERT_VIEW))


def _make_offer(session: Session, offer: Alert) -> None:
    with session.sessions.lock:
        session.alert = offer
        session.effects.append(("reveal", f"[data-view={ALERT_VIEW}]"))


@feature.action("run-experiment", place=ALERT_VIEW, is_slow=True)
def _start(session: Session, action: Action) -> None:
    with session.sessions.lock:
        build, title = session[ExperimentForm].snapshot(action.subject), shorten(session[CaseForm].source().title, 50)
    experiment, backend = build(), session.backend
    if action.subject == "fidelity" and is_task_untold(experiment):
        _make_offer(session, _UNTOLD_OFFER)
        return
    if action.subject == "fidelity-told" and is_task_untold(experiment):
        experiment = replace(experiment, base=settings_that_tell(experiment, backend.host.current()))
        title += f", {TOLD_THE_TASK}"
    suffix = count(len(experiment.variants), "variant") if action.subject == "run" else "search"
    suffix = "training" if action.subject == "train" else suffix
    suffix = f"against {experiment.variants[1].name}" if experiment.is_fidelity else suffix
    if experiment.replies:
        load, suffix = load_options_of(backend.host.model) if backend.host.model else LoadOptions(""), "given replies"
    else:
        require_runnable(model := backend.host.current(), experiment)
        load = load_options_of(model)
    saved = backend.experiments.new(experiment, load, f"{title}, {suffix}")
    with session.sessions.lock:
        start_experiment(backend.host, saved, session.owner)
        session[ResultViewer].show(saved)
    session.effects.append(("reveal", "[data-view=experiment]"))


@feature.action("reuse-cases", is_slow=True)
def _reuse_cases(session: Session, action: Action) -> None:
    with session.sessions.lock:
        saved, source = session[ResultViewer].current(), session[CaseForm].source()
    if source.file:
        raise InputError(f"The form already has a file of cases, {source.file.name}. Remove that file first.")
    typed = source.cases()
    cases = saved.run.with_overrulings().cases[: saved.run.experiment.test_cases.start]
    if not (missing := [case for case in cases if case not in typed]):
        raise InputError("These test cases are already under Cases, so none were added.")
    column, records = as_records(missing)
    stored = store_text("\n".join(map(json.dumps, records)), "saved cases.jsonl")
    with session.sessions.lock:
        session[CaseForm].use_file(stored)
        task = saved.run.experiment.task
        session.fields |= {
            COLUMN: column,
            ANSWERS: SEPARATOR.join(task.answer_columns),
            TASK: "" if saved.run.experiment.checks else task.name,
        }
    session.effects.append(("reveal", f"[data-view={FILE}]"))
