"""Carries an experiment out, one build of a model after the other."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from engine.core.errors import EngineError, InputError, Interrupted
from engine.core.requests.events import Progress
from engine.experiments.design import Experiment, Variant
from engine.experiments.fidelity import Fidelity
from engine.experiments.replies import Caller, Replies
from engine.experiments.run import Build, Ending, Note, Run
from engine.experiments.search import search
from engine.handle import ModelHandle

Borrow = Callable[[Mapping[str, Any]], AbstractContextManager[ModelHandle]]
"""Opens the experiment's model, with these changes to its model, precision or provider."""


def carry_out(run: Run, borrow: Borrow, caller: Caller | None = None) -> None:
    """It does what the run still lacks, and blocks until that is done or cancelled."""
    experiment, caller = run.experiment, caller or Caller()
    run.note(*experiment.warnings())
    with suppress(Interrupted):
        if experiment.optimize:
            with _opened(run, borrow, [Variant("")]) as model:
                return search(run, model, caller)
        elif experiment.is_fidelity:
            with Fidelity(run, caller) as fidelity:
                for variant, measure in zip(experiment.variants, (fidelity.record, fidelity.compare), strict=True):
                    with _opened(run, borrow, [variant]) as model:
                        measure(model)
        else:
            _compare(run, borrow, caller)
        if not any(note.variant for note in run.notes):
            run.add(Ending())
    return None


def require_runnable(model: ModelHandle, experiment: Experiment) -> None:
    """As far as this model, which is the experiment's own, can tell."""
    for variant in experiment.variants:
        if "model" not in variant.build:
            _require_build(model, variant)
            model.chat_format(params := experiment.params(variant)).require_usable(params)


def _compare(run: Run, borrow: Borrow, caller: Caller) -> None:
    experiment, groups = run.experiment, dict[tuple[object, ...], list[Variant]]()
    whole = len(experiment.cases) * len(experiment.seeds)
    for variant in sorted(experiment.variants, key=lambda variant: bool(variant.build)):
        if len(run.results_of(variant)) < whole:
            groups.setdefault(tuple(sorted(variant.build.items())), []).append(variant)
    began, before = time.monotonic(), len(run.results)

    def progress(growing: float) -> Progress:
        done, wanted = len(run.results) - before + growing, experiment.size - before
        left = (time.monotonic() - began) * (wanted - done) / done if done > wanted / 50 else 0
        return Progress(phase="sweeping", done=len(run.results), total=experiment.size, detail=str(round(max(0, left))))

    for variants in groups.values():
        try:
            with _opened(run, borrow, variants) as model:
                Replies(run, model, caller, progress).write(variants, range(len(experiment.cases)))
        except EngineError as error:
            if not variants[0].build:
                raise
            for variant in variants:
                run.add(Note(f"{variant.name} could not be run: {error}", variant.key))


@contextmanager
def _opened(run: Run, borrow: Borrow, variants: Sequence[Variant]) -> Iterator[ModelHandle]:
    with borrow(variants[0].build) as model:
        _require_build(model, variants[0])
        for variant in variants:
            run.add(Build.of(variant.key, model))
        yield model


def _require_build(model: ModelHandle, variant: Variant) -> None:
    if "precision" in variant.build and not model.folder.is_converted:
        raise InputError(
            f"{model.name} comes as ready ONNX files, so its precision cannot be chosen. "
            f"Name the folder of its {variant.build['precision']} build as the model instead."
        )
