"""The bundles that the page has made. They lie in the data folder, and all browser tabs share them."""

import itertools
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from engine import InputError
from engine.core.storage import explain_write_errors, home, long_path, short_name, write_atomically
from engine.experiments.bundling import VerifiedBundle
from engine.experiments.replies import RunContext
from engine.handle import ModelHandle
from engine.runtime.machine import processor_name
from engine.shipping.bundle_format import (
    MANIFEST_NAME,
    VERIFICATION_NAME,
    BundleManifest,
    VerificationRecord,
    read_manifest,
    read_recorded_cases,
)
from engine.shipping.verify import environment_for, rerun_bundle
from playground.backend.bundles import BundleOrder
from playground.background.tasks import Task, TaskRunner
from playground.wording.bundles import as_record, describe_bundle


@dataclass
class ShelvedBundle:
    """A bundle's folder, with the task that last made or verified it. `manifest` is None until it is complete."""

    folder: Path
    manifest: BundleManifest | None = None
    summary: str = ""
    size: int = 0
    has_cases: bool = False
    task: Task | None = None
    verified: VerificationRecord | None = None
    made_at: float = 0  # A Unix time.

    @property
    def is_busy(self) -> bool:
        return self.task is not None and self.task.running

    def read(self) -> None:
        """Reads what the page says about the bundle. For a damaged one, that is what is wrong with it."""
        try:
            manifest, cases = read_manifest(self.folder), read_recorded_cases(self.folder)
            self.made_at = (self.folder / MANIFEST_NAME).stat().st_mtime
            with suppress(InputError):  # It is missing until the bundle has been verified.
                self.verified = VerificationRecord.from_file(self.folder / VERIFICATION_NAME)
            self.size = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
            self.summary, self.has_cases = describe_bundle(cases, manifest.scoring), bool(cases)
            self.manifest = manifest
        except (InputError, OSError) as error:
            self.summary = str(error)


class BundleShelf:
    def __init__(self, runner: TaskRunner) -> None:
        self._runner, self._folder = runner, home() / "bundles"
        self._known: dict[str, ShelvedBundle] = {}

    def listing(self) -> list[ShelvedBundle]:
        """Returns the bundles, the newest first. One that could not be made is listed until it is deleted."""
        on_disk = [path.parent for path in self._folder.glob(f"[!.]*/{MANIFEST_NAME}")]
        for folder in sorted(
            {*on_disk} - {one.folder for one in self._known.values()},
            key=lambda one: (one / MANIFEST_NAME).stat().st_mtime,
        ):
            self._known[folder.name] = ShelvedBundle(folder)
            self._known[folder.name].read()
        kept = (one for one in self._known.values() if one.folder in on_disk or one.is_busy or _has_failed(one))
        self._known = {one.folder.name: one for one in kept}
        return list(self._known.values())[::-1]

    def folder_of(self, name: str) -> Path:
        if not (bundle := self._find(name)).manifest:
            raise InputError(f"The bundle {name} is not complete. Make it again.")
        return bundle.folder

    def make(self, order: BundleOrder, model: ModelHandle, owner: tuple[str, ...]) -> None:
        taken = {one.folder.name for one in self.listing()} | {path.name for path in self._folder.glob("*")}
        stem = short_name(order.title) or "bundle"
        name = next(name for number in itertools.count(1) if (name := f"{stem}-{number}") not in taken)
        bundle = self._known[name] = ShelvedBundle(self._folder / name)

        def work(task: Task) -> None:
            context = RunContext(task.report, task.cancelled.is_set, owner, model.options.check_memory)
            order.write(bundle.folder, model, model.origin, context)
            bundle.read()

        bundle.task = self._runner.start(Task(f"Making the bundle {name}", owner), work)

    def verify(self, name: str, version: str, owner: tuple[str, ...]) -> None:
        bundle, folder = self._idle(name), self.folder_of(name)
        environment_for(read_manifest(folder), version)  # It refuses a version or a system that will not do.

        def work(task: Task) -> None:
            verified = VerifiedBundle(folder, rerun_bundle(folder, version, task.report, task.cancelled.is_set))
            record = bundle.verified = as_record(verified, processor_name())
            write_atomically(folder / VERIFICATION_NAME, record.model_dump_json(indent=4))

        bundle.task = self._runner.start(Task(f"Verifying the bundle {name}", owner), work)

    def delete(self, name: str) -> None:
        if (folder := self._idle(name).folder).exists():
            with explain_write_errors(folder):
                shutil.rmtree(long_path(folder))
        del self._known[name]

    def _find(self, name: str) -> ShelvedBundle:
        if not (bundle := next((one for one in self.listing() if one.folder.name == name), None)):
            raise InputError("That bundle is no longer in the data folder. Make it again.")
        return bundle

    def _idle(self, name: str) -> ShelvedBundle:
        if (bundle := self._find(name)).is_busy:
            raise InputError(f"The bundle {name} is being made or verified. Wait for that, or stop it.")
        return bundle


def _has_failed(bundle: ShelvedBundle) -> bool:
    return bundle.manifest is None and bundle.task is not None and bundle.task.error is not None
