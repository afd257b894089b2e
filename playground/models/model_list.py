"""Builds one list of the loaded, recent, downloaded and catalogue models, and those in other programs' caches."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from engine import InputError
from engine.core.requests.load_options import PROVIDER_TITLES, LoadOptions
from engine.discovery import DiscoveredModel
from engine.handle import ModelHandle
from engine.sources.caches import all_snapshots, folder_name, snapshot_repo
from engine.sources.calibrated import calibrated_folder, calibrated_models, calibration_of
from engine.sources.catalogue import CATALOGUE, CatalogueModel
from engine.sources.locate import parse_source
from engine.sources.source import Calibration, store_name
from engine.sources.stored import StoredModel, stored_models
from engine.sources.trained import TrainingRecord, trained_adapters, trained_folder, training_record
from playground.store.recents import recent_models


@dataclass
class ModelEntry:
    """A row of the model list. `source` is the folder or Hub id to open, or "" if a converted model's is unknown.

    `folder` is set if `source` is on this computer but outside the data folder.
    """

    key: str
    name: str
    source: str = ""
    catalogue: CatalogueModel | None = None
    recents: list[LoadOptions] = field(default_factory=list)
    stored: list[StoredModel] = field(default_factory=list)
    folder: Path | None = None
    discovered: DiscoveredModel | None = None
    is_loaded: bool = False

    @property
    def is_ready(self) -> bool:
        """Returns whether the model can be opened without a download."""
        if self.folder:
            return self.folder.exists()
        return bool(self.source) and (self.is_loaded or any(item.is_complete for item in self.stored))

    @property
    def can_open(self) -> bool:
        """An unfinished training is on this computer, but is not a model yet."""
        return self.is_ready and (self.training is None or self.training.is_finished)

    @cached_property
    def training(self) -> TrainingRecord | None:
        """What the model learned from, if this app trained it."""
        return training_record(self.folder) if self.folder else None

    @cached_property
    def calibration(self) -> Calibration | None:
        return calibration_of(self.folder) if self.folder else None

    @property
    def made_here(self) -> str:
        """Is "trained" or "calibrated" for a model that this app made in the data folder, and so may delete."""
        parent = self.folder.resolve().parent if self.folder else None
        if self.training and parent == trained_folder().resolve():
            return "trained"
        return "calibrated" if self.calibration and parent == calibrated_folder().resolve() else ""

    @property
    def own_files(self) -> list[StoredModel]:
        """The downloads and conversions that opening `source` can use."""
        store = store_name(self.folder) if self.folder else self.key
        return [item for item in self.stored if item.path.parent.name == store]

    @property
    def search_text(self) -> str:
        """The model's name, description, licence and place, for the filter."""
        listed, cache = self.catalogue, self.discovered.program if self.discovered else ""
        about = (listed.about, listed.licence, listed.model_type) if listed else ()
        return " ".join([self.name, *about, cache, "" if listed else str(self.folder or "")])

    def published_builds(self, gpus: Sequence[str]) -> list[str]:
        """Returns a label for each download of this model that this computer can run, or [] once it has files here."""
        listed = self.catalogue
        if not listed or self.is_ready:
            return []
        if listed.builds["cpu"].is_checkpoint:
            return ["converted when first opened"]
        providers = ("cpu", *(name for name in gpus if listed.build_for(name) != listed.builds["cpu"]))
        sizes = {PROVIDER_TITLES[name]: listed.build_for(name).gigabytes for name in providers}
        return [f"{title} {size} GB" if size else title for title, size in sizes.items()]

    def other_sources(self) -> dict[str, str]:
        """Returns the folder or Hub id of each other known version of this model, such as int4, by button label."""
        sources = {options.model: options.model for options in self.recents}
        if cached := self.discovered:
            whose = "" if self.folder == cached.folder else f"the copy of {cached.program}: "
            sources |= {str(cached.folder / path): f"{whose}{path or 'the top folder'}" for path in cached.builds}
        # A cached copy may lack the build for this computer's provider.
        if self.folder and self.catalogue and len(self.catalogue.builds) > 1:
            sources[self.catalogue.repo] = "from the Hub"
        return {label: source for source, label in sources.items() if source != self.source}


def list_models(
    loaded: ModelHandle | None, discovered: Sequence[DiscoveredModel] = (), typed: str = ""
) -> list[ModelEntry]:
    """Returns all known models: the loaded one, the others on disk (latest used first), then those not on disk.

    A Hub id has one entry, which includes its copy in the Hugging Face cache. The folder or id `typed` has one too.
    """
    entries: dict[str, ModelEntry] = {}
    for options in recent_models():
        _entry_for(options.model, entries).recents.append(options)
    if loaded:
        _entry_for(loaded.origin.source, entries).is_loaded = True
    for folder in (*trained_adapters(), *calibrated_models()):
        _entry_for(str(folder), entries)
    _add_stored(entries)
    for model in discovered:
        path = str(model.folder / next(iter(model.builds)))
        entry = _entry_for(path, entries)
        entry.discovered = model
        was_opened_in_place = entry.folder and entry.is_ready and (entry.recents or entry.is_loaded)
        is_downloaded = not entry.folder and any(item.is_complete for item in entry.own_files)
        if not (was_opened_in_place or is_downloaded):
            entry.source, entry.folder = path, model.folder
    for listed in CATALOGUE:
        _entry_for(listed.repo, entries).catalogue = listed
    if typed:
        entry = _entry_for(typed, entries)
        entry.source, entry.folder = typed, _place_of(typed)[1]
    return sorted(entries.values(), key=lambda entry: (not entry.is_loaded, not entry.is_ready))


def _add_stored(entries: dict[str, ModelEntry]) -> None:
    """Adds each download and conversion to the entry of the model that it is of."""
    snapshots = {store_name(folder): folder for folder in all_snapshots()}
    for item in sorted(stored_models(), key=lambda item: item.path.parent.name in snapshots):
        key, repo = item.path.parent.name, "/".join(item.source.split("/")[:2])
        if key in snapshots:
            entry = _entry_for(str(snapshots[key]), entries)
        elif store_name(repo) == key:
            entry = _entry_for(repo, entries)
        else:
            entry = entries.setdefault(key, ModelEntry(key, item.source))
        entry.stored.append(item)


def _place_of(source: str) -> tuple[str, Path | None]:
    """Returns the Hub id that `source` names or is a cached copy of, or else "", and its folder if it is one."""
    place: Path | str = Path(source)
    with suppress(InputError):
        place = parse_source(source)[0]
    if isinstance(place, str):
        return place, None
    # The build of a genai repo is a folder inside the snapshot.
    return next(filter(None, map(snapshot_repo, (place, *place.parents))), ""), place


def _entry_for(source: str, entries: dict[str, ModelEntry]) -> ModelEntry:
    repo, folder = _place_of(source)
    key = store_name(repo or folder or "")
    return entries.setdefault(key, ModelEntry(key, repo or folder_name(Path(folder or "")), source, folder=folder))
