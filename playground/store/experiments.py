"""Each experiment in a folder: its design, and a line for each thing that came of it. A change needs a new format."""

from __future__ import annotations

import json
import re
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import uuid4
from weakref import WeakValueDictionary

from pydantic import BaseModel, Field, TypeAdapter

from engine import EngineError, InputError
from engine.core.options.presets import Preset
from engine.core.options.table import read_options
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import home, write_whole, writing
from engine.experiments.axes import read_variant
from engine.experiments.design import Experiment, Variant
from engine.experiments.results import Drift, ReplyKey, Result
from engine.experiments.run import Build, Ending, Entry, Note, Run, Split, Trial
from engine.experiments.sweep_file import as_document, read_document
from engine.shipping.replay import scores_from_json, scores_to_json
from playground.background.tasks import Task

_KEY = re.compile(r"(\d+)-[0-9a-f]{8}")
_DESIGN, _TITLE, _ENTRIES = "experiment.json", "title.txt", "entries.jsonl"


class _Design(BaseModel):
    """`document` is a sweep file's content, and `presets` has the values of those that it names."""

    format: Literal[1] = 1
    load: LoadOptions
    document: dict[str, Any]
    presets: dict[str, tuple[dict[str, Any], bool]]
    is_fidelity: bool

    def preset(self, name: str) -> Preset:
        values, is_users_own = self.presets[name]
        return Preset(name, read_options(values), is_users_own=is_users_own)


class _Result(BaseModel):
    kind: Literal["result"] = "result"
    place: tuple[str, int, int]
    text: str
    token_ids: tuple[int, ...]
    finish_reason: str
    mean_logprob: float
    passed: bool | None
    seconds: float
    start_length: int
    earlier: tuple[str, ...]
    scores: list[Any]
    drifts: list[tuple[str, float, bool, str]]


class _Trial(BaseModel):
    kind: Literal["trial"] = "trial"
    number: int
    variant: dict[str, Any]
    score: float
    is_pruned: bool


class _Plain(BaseModel):
    kind: Literal["note", "build", "split", "ending"]
    content: dict[str, Any]


_LINE: TypeAdapter[_Result | _Trial | _Plain] = TypeAdapter(
    Annotated[_Result | _Trial | _Plain, Field(discriminator="kind")]
)
_PLAIN: dict[str, TypeAdapter[Any]] = {
    kind.__name__.lower(): TypeAdapter(kind) for kind in (Note, Build, Split, Ending)
}


class ExperimentSummary(NamedTuple):
    key: str
    title: str
    created: float


class SavedExperiment:
    """All browser tabs share one object for each. What could not be written is tried again with the next entry."""

    def __init__(self, key: str, title: str, load: LoadOptions, run: Run, design: str = "") -> None:
        self.key, self.title, self.load, self.run = key, title, load, run
        self.task: Task | None = None
        self.save_error, self.is_deleted = "", False
        self._design, self._unwritten, self._lock = design, list[str](), threading.Lock()
        run.on_entry = self._append

    @property
    def is_running(self) -> bool:
        return self.task is not None and self.task.running

    def save(self) -> None:
        folder = _folder() / self.key
        with self._lock:
            try:
                if self._design:
                    write_whole(folder / _DESIGN, self._design)
                    write_whole(folder / _TITLE, self.title)
                    self._design = ""
                # Each begins a line, since a kill may have cut the one before.
                with writing(folder), (folder / _ENTRIES).open("a", encoding="ascii", newline="") as file:
                    file.write("".join(f"\n{line}" for line in self._unwritten))
                self._unwritten, self.save_error = [], ""
            except EngineError as error:
                self.save_error = str(error)

    def _append(self, entry: Entry) -> None:
        with self._lock:
            self._unwritten.append(json.dumps(_as_record(entry).model_dump()))
        self.save()


class ExperimentStore:
    def __init__(self) -> None:
        self._open: WeakValueDictionary[str, SavedExperiment] = WeakValueDictionary()

    def new(self, experiment: Experiment, load: LoadOptions, title: str) -> SavedExperiment:
        key = f"{time.time_ns() // 1_000_000}-{uuid4().hex[:8]}"
        saved = self._open[key] = SavedExperiment(key, title, load, Run(experiment), _design_text(experiment, load))
        saved.save()
        return saved

    def open(self, key: str) -> SavedExperiment:
        if saved := self._open.get(key):
            return saved
        folder = _folder() / key
        if not (_KEY.fullmatch(key) and folder.is_dir()):
            raise InputError("That experiment has been deleted. Choose another.")
        try:
            design = _Design.model_validate(json.loads((folder / _DESIGN).read_bytes()))
            run = Run(read_document(design.document, str(folder), design.preset, design.is_fidelity))
            for entry in _entries(folder, design):
                run.add(entry)
        except (OSError, ValueError, LookupError) as error:
            raise EngineError(
                f"The experiment in {folder} is damaged, or from a newer version. The others open."
            ) from error
        saved = self._open[key] = SavedExperiment(key, _title(folder), design.load, run)
        return saved

    def last_like(self, experiment: Experiment, load: LoadOptions) -> SavedExperiment | None:
        wanted = _design_text(experiment, load).encode()
        for item in self.listing():
            with suppress(OSError):
                if (_folder() / item.key / _DESIGN).read_bytes() == wanted:
                    return self.open(item.key)
        return None

    def listing(self) -> list[ExperimentSummary]:
        """Newest first."""
        titles = {path.parent.name: _title(path.parent) for path in _folder().glob(f"*/{_DESIGN}")}
        titles |= {key: saved.title for key, saved in list(self._open.items()) if saved.save_error}
        found = [
            ExperimentSummary(key, title, int(made[1]) / 1000)
            for key, title in titles.items()
            if (made := _KEY.fullmatch(key))
        ]
        return sorted(found, key=lambda item: -item.created)

    def delete(self, key: str) -> None:
        if saved := self._open.pop(key, None):
            saved.is_deleted = True
            if saved.task:
                saved.task.cancel(wait=True)
        if _KEY.fullmatch(key):
            with writing(_folder()), suppress(FileNotFoundError):
                shutil.rmtree(_folder() / key)


def _design_text(experiment: Experiment, load: LoadOptions) -> str:
    presets = [experiment.base.preset, *(variant.preset for variant in experiment.listed if variant.preset)]
    design = _Design(
        load=load,
        document=as_document(experiment, "", names_presets=True),
        presets={preset.name: (json.loads(json.dumps(dict(preset.values))), preset.is_users_own) for preset in presets},
        is_fidelity=experiment.is_fidelity,
    )
    return json.dumps(design.model_dump())


def _as_record(entry: Entry) -> BaseModel:
    match entry:
        case Result():
            fields = {name: getattr(entry, name) for name in _Result.model_fields if name != "kind"}
            return _Result.model_validate(fields | {"scores": scores_to_json(entry.scores)})
        case Trial(number, variant, score, is_pruned):
            written = json.loads(json.dumps({"name": variant.name, **variant.written}))
            return _Trial(number=number, variant=written, score=score, is_pruned=is_pruned)
    return _Plain.model_validate({"kind": type(entry).__name__.lower(), "content": asdict(entry)})


def _entries(folder: Path, design: _Design) -> Iterator[Entry]:
    """A line that was cut is passed over, and its reply is made again when the experiment is resumed."""
    lines = (folder / _ENTRIES).read_bytes().split(b"\n") if (folder / _ENTRIES).exists() else []
    for line in lines:
        with suppress(ValueError):
            match record := _LINE.validate_python(json.loads(line)):
                case _Result():
                    fields = record.model_dump(exclude={"kind", "place", "scores", "drifts"})
                    drifts = tuple(Drift(*drift) for drift in record.drifts)
                    yield Result(
                        ReplyKey(*record.place), **fields, scores=scores_from_json(record.scores), drifts=drifts
                    )
                case _Trial():
                    variant: Variant = read_variant(record.variant, record.number, design.preset)
                    yield Trial(record.number, variant, record.score, record.is_pruned)
                case _Plain():
                    yield _PLAIN[record.kind].validate_python(record.content)


def _title(folder: Path) -> str:
    with suppress(OSError):
        return (folder / _TITLE).read_text(encoding="utf-8", errors="replace")
    return "Experiment"


def _folder() -> Path:
    return home() / "experiments"
