"""Makes a bundle from an experiment's variant or from settings, for both the page and the command line."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from engine import InputError, Progress
from engine.core.errors import Interrupted
from engine.core.options.framing import columns_in
from engine.core.requests.origin import ROUNDING, Origin
from engine.core.storage import require_unused
from engine.evaluation.cases.case import Case
from engine.experiments.bundling import CaseRecorder
from engine.experiments.design import Experiment, Variant
from engine.experiments.execution import run_experiment
from engine.experiments.ranking import held_out
from engine.experiments.replies import RunContext
from engine.experiments.run import Run
from engine.handle import ModelHandle
from engine.shipping.bundle import BundleCases, write_bundle
from engine.shipping.programs import DEFAULT_QUESTION, Programs
from playground.wording.findings import describe_held_out


@dataclass(frozen=True)
class ScoredVariant:
    """A variant of an experiment that has been run, at the Unix time `ran_at`."""

    run: Run
    variant: Variant
    ran_at: float

    @property
    def finding(self) -> str:
        """What a search found of the variant, or "" if it is not from a search."""
        if not self.run.split:
            return ""
        if self.variant == self.run.winner and (found := held_out(self.run)):
            return describe_held_out(found)
        if self.run.is_finalist(self.variant):
            ending = "and another variant won" if self.run.winner else "and was stopped before it had a winner"
            return f"A search tested it on cases that it had not learned from, {ending}."
        return "The score is optimistic, since a search tuned on these cases."


@dataclass(frozen=True)
class BundleOrder:
    """What to bundle. `cases` has its replies already, or is an experiment to run, or has only the questions to ask."""

    title: str
    programs: Programs
    cases: ScoredVariant | Experiment | Sequence[Case]

    def __post_init__(self) -> None:
        self.programs.settings  # noqa: B018 - a prompt that cannot be exported is refused before any case runs

        design = self.cases.run.experiment if isinstance(self.cases, ScoredVariant) else self.cases
        cases = design.cases if isinstance(design, Experiment) else design
        if not self.programs.plan.params.tools and any(case.tools_column for case in cases):
            raise InputError("The cases bring tools, which cannot be exported with this model. Use another model.")

    @property
    def has_replies(self) -> bool:
        """Whether the cases have replies that the bundle's settings would give again."""
        if not isinstance(self.cases, ScoredVariant) or self.programs.plan.left_out:
            return False
        build = self.cases.run.build_of(self.cases.variant)
        return build is not None and build.rounding == ROUNDING["rounding"]

    def write(self, out: Path, model: ModelHandle, origin: Origin, context: RunContext) -> BundleCases:
        """Runs the cases on `model` if they have no replies yet, and writes the bundle."""
        require_unused(out)
        scored = self._scored(model, context)
        cases = BundleCases()
        if scored:
            cases = CaseRecorder(scored.run, scored.variant, self.programs, scored.ran_at).recorded(scored.finding)

        def report(event: object) -> None:
            if isinstance(event, Progress):
                context.report_or_stop(event)

        write_bundle(out, self.title, self.programs, origin, cases, report)
        return cases

    def _scored(self, model: ModelHandle, context: RunContext) -> ScoredVariant | None:
        plan, given = self.programs.plan, self.cases
        if isinstance(given, ScoredVariant) and self.has_replies:
            return given
        if isinstance(given, ScoredVariant):
            # A search is scored again on its held-out cases, and never on those that its examples came from.
            run, experiment = given.run, given.run.with_overrulings()
            numbers = (run.split.held_out or run.split.scored) if run.split else range(len(experiment.cases))
            cases = tuple(experiment.cases[number] for number in numbers)
            design = Experiment(
                plan.params, cases, seeds=experiment.seeds, checks=experiment.checks, task_name=experiment.task.name
            )
        elif isinstance(given, Experiment):
            design = replace(given, base=plan.params)
        elif given or not columns_in(plan.params.prompt_template):
            design = Experiment(plan.params, tuple(given) or (Case.of(DEFAULT_QUESTION),))
        else:
            return None
        design.require_fair()
        ran_at = time.time()
        run_experiment(run := Run(design), lambda build: nullcontext(model), context)
        if context.is_cancelled():
            raise Interrupted
        return ScoredVariant(run, design.variants[0], ran_at)
