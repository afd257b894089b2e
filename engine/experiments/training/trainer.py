"""Carries out a plan for training, in a child process that can be stopped and that goes on where it stopped."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.environments import ChildFailedError, reports_from
from engine.core.errors import EngineError, InputError
from engine.core.options.params import chosen_values
from engine.core.options.presets import preset_text
from engine.core.parsing.text_files import read_json_object
from engine.core.requests.events import Progress
from engine.core.storage import (
    Claim,
    explain_write_errors,
    long_path,
    require_space,
    require_unused,
    short_name,
    write_atomically,
)
from engine.evaluation.example_pool import load_pool
from engine.experiments.replies import RunContext
from engine.experiments.run import TrainingStep
from engine.experiments.training import child
from engine.experiments.training.plan import BATCH_SIZE, ENVIRONMENT, RANK, RATE, TrainingPlan
from engine.experiments.training.samples import SampleMaker
from engine.runtime.machine import default_threads
from engine.shipping.provenance import copy_licence
from engine.sources.shards import INDEX_NAME, weight_files
from engine.sources.source import LocalSource
from engine.sources.stored import reading_download
from engine.sources.trained import RECORD_NAME, TrainingRecord, trained_folder, training_record
from engine.sources.variants import ADAPTER_CONFIG_NAME, ADAPTER_NAME, checkpoint_files

_WORK_FOLDER = ".work"
# The adapter and its checkpoints take at most about this share of the base's size.
_DISK_SHARE = 0.3


@dataclass(frozen=True)
class Training:
    """A plan with its tokens. `job` is all that decides the result."""

    plan: TrainingPlan
    job: dict[str, Any]
    digest: str

    @classmethod
    def of(cls, plan: TrainingPlan) -> "Training":
        maker, base = SampleMaker(plan.model, plan.params, plan.scoring), plan.base
        job = {"samples": maker.samples(plan.cases), "validation": maker.samples(plan.validation)}
        recipe = {"epochs": plan.epochs, "rank": RANK, "rate": RATE, "batch_size": BATCH_SIZE}
        revision = base.source.revision(checkpoint_files(base.source.files, base.variant.folder))
        digest = hashlib.sha256(json.dumps([base.name, revision, job, recipe]).encode()).hexdigest()
        return cls(plan, job | recipe, digest)

    def place_in_data_folder(self, title: str) -> Path:
        """Returns the folder that this training has been begun in, or else a new one."""
        ending = f"-{self.digest[:8]}"
        return next(trained_folder().glob(f"*{ending}"), trained_folder() / f"{short_name(title) or 'cases'}{ending}")

    def run(self, out: Path, source: str, context: RunContext, on_step: Callable[[TrainingStep], object]) -> None:
        """Writes the adapter to `out`, unless it is there already. `source` says what the cases are called."""
        if not (claim := Claim(out)).take():
            raise InputError(f"Another task is training {out}. Wait for it to finish.")
        try:
            record = self._record_in(out, source)
            if not record.is_finished:
                record.save(out)
                self._train(out / _WORK_FOLDER, context, on_step)
                self._finish(out, record)
        finally:
            claim.release(for_good=True)

    def _record_in(self, out: Path, source: str) -> TrainingRecord:
        plan, record, now = self.plan, training_record(out), time.time()
        if record and record.digest == self.digest:
            return record
        if record:
            raise InputError(f"{out} has a training on other cases or settings. Name a new folder, or remove it first.")
        require_unused(out)
        about = {"source": source, "task": plan.scoring.task.name, "cases": len(plan.cases), "epochs": plan.epochs}
        return TrainingRecord.model_validate(about | {"digest": self.digest, "base": plan.base.name, "time": now})

    def _train(self, work: Path, context: RunContext, on_step: Callable[[TrainingStep], object]) -> None:
        plan, base = self.plan, self.plan.base
        if context.check_memory:
            plan.require_memory()
        require_space(work, int(_DISK_SHARE * base.variant.size), "Training")
        if not ENVIRONMENT.is_installed:
            context.report(Progress(phase="installing", detail="torch, transformers and PEFT"))
            ENVIRONMENT.install(context.is_cancelled)
        with reading_download(base.source):
            base.source.fetch(base.existing_files("config.json", INDEX_NAME), context.report_or_stop)
            base.source.fetch(base.existing_files(*weight_files(base.folder)), context.report_or_stop)
            threads = plan.model.options.threads or default_threads()
            job = self.job | {"base": str(base.folder), "threads": threads, "can_pack": plan.can_pack}
            write_atomically(work / child.JOB_NAME, json.dumps(job))
            context.report(Progress(phase="training"))
            self._follow(work, context, on_step)

    def _follow(self, work: Path, context: RunContext, on_step: Callable[[TrainingStep], object]) -> None:
        first, validation = None, ""
        try:
            command: list[str | Path] = [ENVIRONMENT.python, child.__file__, work.resolve()]
            for report in reports_from(command, context.is_cancelled, child.MARK):
                step = TrainingStep(**report)
                first = first or (step.step, time.monotonic())
                each = (time.monotonic() - first[1]) / max(1, step.step - first[0])
                if step.validation_score is not None:
                    validation = f", {step.validation_score:.0%} of the validation cases exactly right"
                on_step(step)
                place = "" if step.device == "cpu" else "on the GPU, "
                detail, left = f"{place}loss {step.loss:.3f}{validation}", each * (step.steps - step.step)
                context.report(
                    Progress(phase="training", done=step.step, total=step.steps, detail=detail, seconds_left=left)
                )
        except ChildFailedError as error:
            raise EngineError(f"The training failed: {error}. Run it again to go on where it stopped.") from None

    def _finish(self, out: Path, record: TrainingRecord) -> None:
        """Moves the adapter into place, with the settings that it is for, and with its base's licence."""
        plan, base, made = self.plan, self.plan.base, out / _WORK_FOLDER / child.ADAPTER_FOLDER
        place = str(base.folder) if isinstance(base.source, LocalSource) else base.name
        config = read_json_object(made / ADAPTER_CONFIG_NAME) | {"base_model_name_or_path": place}
        with explain_write_errors(out):
            shutil.copyfile(made / ADAPTER_NAME, out / ADAPTER_NAME)
        about = f"A LoRA adapter for {base.name}. {RECORD_NAME} says what it learned from."
        copy_licence(plan.model.folder, plan.model.origin, out, about)
        if pool := plan.params.example_pool:
            write_atomically(out / pool, load_pool(pool).as_text())
        write_atomically(out / "preset.yaml", preset_text(chosen_values(plan.params), "The settings of the training."))
        write_atomically(out / ADAPTER_CONFIG_NAME, json.dumps(config, indent=2))
        record.model_copy(update={"is_finished": True}).save(out)
        shutil.rmtree(long_path(out / _WORK_FOLDER), ignore_errors=True)
