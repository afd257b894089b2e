"""Runs a saved experiment in the background, for both the page and the command line."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from engine import Progress
from engine.core.requests.load_options import LoadOptions
from engine.experiments.execution import OpenModel, run_experiment
from engine.experiments.replies import RunContext
from engine.handle import ModelHandle
from playground.background.host import Host
from playground.background.tasks import Task
from playground.store.experiments import SavedExperiment

_LEASE_REASON = "an experiment is using other models"


def load_options_of(model: ModelHandle) -> LoadOptions:
    """Returns the load options that open this model again, from any working directory."""
    return replace(model.options, model=model.origin.source)


def _options_for(saved: SavedExperiment, build: Mapping[str, Any]) -> LoadOptions:
    """Returns the experiment's options for loading a model, with the model, precision or provider that `build` sets."""
    wanted = replace(saved.load, **build)
    # A variant that fell back to the CPU would prove nothing about its provider.
    return wanted if wanted == saved.load else replace(wanted, fallback=False)


@contextmanager
def borrowed_model(host: Host, saved: SavedExperiment, build: Mapping[str, Any], task: Task) -> Iterator[ModelHandle]:
    """Yields one build of an experiment's model. Only if that is not the user's model does the chat have to wait."""
    options, chosen = _options_for(saved, build), host.model
    if chosen and options == load_options_of(chosen):
        yield chosen
        return
    with host.lease(task, _LEASE_REASON) as borrow, borrow(options) as model:
        yield model


def start_experiment(
    host: Host, saved: SavedExperiment, owner: tuple[str, ...] = (), on_progress: Callable[[], object] = lambda: None
) -> Task:
    """Starts or resumes an experiment in the background and returns its task. It does not switch the user's model."""

    def work(task: Task) -> None:
        try:
            run(task)
        finally:
            saved.release()

    def run(task: Task) -> None:
        def report(progress: Progress) -> None:
            task.report(progress)
            on_progress()

        chosen = host.model
        context = RunContext(report, task.cancelled.is_set, owner, saved.load.check_memory, saved.cases_name)
        experiment, judge = saved.run.experiment, saved.run.judge
        builds = [] if experiment.replies else [variant.build for variant in experiment.variants] or [{}]
        builds += [{"model": judge.model}] if judge else []
        # A fidelity report measures each build's peak memory, for which the build needs a process of its own.
        is_afresh = experiment.is_fidelity

        def is_chosen(build: Mapping[str, Any]) -> bool:
            return chosen is not None and _options_for(saved, build) == load_options_of(chosen)

        @contextmanager
        def leasing() -> Iterator[OpenModel]:
            with host.lease(task, _LEASE_REASON, is_afresh=is_afresh) as borrow:
                yield lambda build: borrow(
                    chosen.options if chosen and is_chosen(build) else _options_for(saved, build)
                )

        # Only the model that a search has trained needs a lease, so the chat goes on during the training.
        open_model = partial(borrowed_model, host, saved, task=task)
        with leasing() if is_afresh or not all(map(is_chosen, builds)) else nullcontext(open_model) as opener:
            run_experiment(saved.run, opener, context)

    saved.claim()
    saved.task = host.runner.start(Task(f"Experiment: {saved.title}", owner), work)
    return saved.task
