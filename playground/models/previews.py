"""Keeps what a browser tab knows of each model's abilities, and reads the models' small files in the background."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from engine import EngineError
from engine.core.requests.load_options import VENDOR_TITLES, LoadOptions, build_provider
from engine.preview import Fact, Preview, catalogue_preview, read_previews
from playground.background.tasks import Task
from playground.models.model_list import ModelEntry
from playground.web.session import Session, SessionState


class Previews(SessionState):
    """The previews of the listed models, by source and provider. `typed` is the last name checked from the text box."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.typed, self.checking, self.version = "", "", 0
        self._checked: dict[LoadOptions, Preview | EngineError] = {}
        self._read: dict[tuple[LoadOptions, bool], Preview | EngineError] = {}
        self._reading: Task | None = None
        self._check: Task | None = None

    def of(self, entry: ModelEntry, provider: str, gpus: Sequence[str]) -> Preview:
        """Returns what is known of a model, if it were opened with the `provider` that the user has chosen."""
        listed = catalogue_preview(entry.catalogue, build_provider(provider), gpus) if entry.catalogue else None
        preview = self._outcome(entry, provider)
        if not isinstance(preview, Preview):
            preview = listed or Preview(provider=next(iter(gpus), "cpu") if provider == "auto" else provider)
        elif listed:
            is_unread = preview.pictures.holds is None and preview.runs.holds is None
            # The catalogue knows what a model was trained for, which a template only suggests.
            preview = listed if is_unread else replace(preview, thinks=listed.thinks, tools=listed.tools)
        if (model := self.host.model) and entry.is_loaded:
            return replace(preview, runs=Fact(True, "It is loaded."), provider=model.provider)
        if provider in VENDOR_TITLES:
            unknown = Fact(None, "Only opening the model shows which of its nodes this provider takes.")
            return replace(preview, runs=preview.runs if preview.runs.holds is False else unknown, provider=provider)
        return preview

    def error(self, entry: ModelEntry, provider: str) -> EngineError | None:
        """Returns why the user's check of a model failed, if it did."""
        outcome = self._checked.get(LoadOptions(entry.source, provider))
        return outcome if isinstance(outcome, EngineError) else None

    def was_checked(self, entry: ModelEntry, provider: str) -> bool:
        return isinstance(self._checked.get(LoadOptions(entry.source, provider)), Preview)

    def check(self, source: str, provider: str) -> None:
        """Starts to download and read a model's small files."""
        options = LoadOptions(source, provider)

        def work(task: Task) -> None:
            try:
                [self._checked[options]] = read_previews([options], True, task.cancelled.is_set)
            finally:
                self.checking = "" if self.checking == source and not task.cancelled.is_set() else self.checking
                self.version += 1

        if self._check:
            self._check.cancel()
        self._checked.pop(options, None)
        self.checking = source
        self._check = self.host.runner.start(Task(f"Checking {source}", is_listed=False), work)

    def read_files_on_disk(self, entries: Iterable[ModelEntry], provider: str) -> None:
        """Starts to read the small files that are on this computer and unread, without using the network."""
        unread = [
            key
            for entry in entries
            if entry.source and (entry.is_ready or any(not item.is_interrupted for item in entry.own_files))
            if not _catalogue_tells_all(entry)
            if (key := (LoadOptions(entry.source, provider), entry.is_ready)) not in self._read
            if not self.was_checked(entry, provider)
        ]

        def work(task: Task) -> None:
            outcomes = read_previews([options for options, _ in unread], False, task.cancelled.is_set)
            self._read |= zip(unread, outcomes, strict=True)
            self.version += 1

        if unread and not (self._reading and self._reading.running):
            self._reading = self.host.runner.start(Task("Reading the models' configs", is_listed=False), work)

    def leave(self) -> None:
        for task in filter(None, (self._reading, self._check)):
            task.cancel()
        self.checking = ""

    def _outcome(self, entry: ModelEntry, provider: str) -> Preview | EngineError | None:
        options = LoadOptions(entry.source, provider)
        return (
            self._checked[options] if self.was_checked(entry, provider) else self._read.get((options, entry.is_ready))
        )


def _catalogue_tells_all(entry: ModelEntry) -> bool:
    listed = entry.catalogue
    return listed is not None and listed.builds["cpu"].is_checkpoint and entry.source.lower() == listed.repo.lower()
