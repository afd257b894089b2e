"""Saves each experiment in its own folder: its definition, its title, and a JSON Lines journal of its results.

Changing a record class here, or the fields of a class in `_PLAIN_KINDS`, needs a new format number and a migration.
"""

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
from engine.core.storage import explain_write_errors, home, write_atomically
from engine.experiments.axes import read_variant
from engine.experiments.design import Experiment
from engine.experiments.results import Drift, ReplyKey, Result
from engine.experiments.run import CaseSplit, JournalEntry, Run, RunEnding, RunNote, Trial, VariantBuild
from engine.experiments.sweep_file import as_document, read_document
from engine.shipping.replay import scores_from_json, scores_to_json
from playground.background.tasks import Task

_KEY = re.compile(r"(\d+)-[0-9a-f]{8}")  # A folder's name: the creation time in milliseconds, and a random suffix.
_DESIGN_FILE, _TITLE_FILE, _JOURNAL_FILE = "experiment.json", "title.txt", "entries.jsonl"


class _DesignRecord(BaseModel):
    """An experiment's saved definition. `document` is in sweep file format; `presets` copies the presets it names."""

    format: Literal[1] = 1
    load: LoadOptions
    document: dict[str, Any]
    presets: dict[str, tuple[dict[str, Any], bool]]
    is_fidelity: bool

    def preset(self, name: str) -> Preset:
        values, is_users_own = self.presets[name]
        return Preset(name, read_options(values), is_users_own=is_users_own)


# The three shapes of a journal line.
class _ResultRecord(BaseModel):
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


class _TrialRecord(BaseModel):
    kind: Literal["trial"] = "trial"
    number: int
    variant: dict[str, Any]
    score: float
    is_pruned: bool


class _PlainRecord(BaseModel):
    kind: Literal["note", "build", "split", "ending"]
    content: dict[str, Any]


_Line = _ResultRecord | _TrialRecord | _PlainRecord
_LINE_READER: TypeAdapter[_Line] = TypeAdapter(Annotated[_Line, Field(discriminator="kind")])
# The entries that are stored field by field, with their names in the journal. Stored names must never change.
_PLAIN_KINDS = {RunNote: "note", VariantBuild: "build", CaseSplit: "split", RunEnding: "ending"}
_PLAIN_READERS: dict[str, TypeAdapter[JournalEntry]] = {kind: TypeAdapter(cls) for cls, kind in _PLAIN_KINDS.items()}


class ExperimentSummary(NamedTuple):
    key: str
    title: str
    created: float  # A Unix time.


class SavedExperiment:
    """An experiment in memory, shared by all browser tabs. Each new result is appended to its journal file on disk."""

    def __init__(self, key: str, title: str, load: LoadOptions, run: Run, design: str = "") -> None:
        self.key, self.title, self.load, self.run = key, title, load, run
        self.task: Task | None = None
        self.save_error, self.is_deleted = "", False
        self._unwritten_design, self._unwritten_lines = design, list[str]()
        self._lock = threading.Lock()
        run.on_entry = self._append

    @property
    def is_running(self) -> bool:
        return self.task is not None and self.task.running

    def save(self) -> None:
        """Writes the experiment's unsaved definition and results. A failure sets `save_error` and can be retried."""
        folder = _folder() / self.key
        journal = folder / _JOURNAL_FILE
        with self._lock:
            try:
                if self._unwritten_design:
                    write_atomically(folder / _DESIGN_FILE, self._unwritten_design)
                    write_atomically(folder / _TITLE_FILE, self.title)
                    self._unwritten_design = ""
                # The line break comes before each entry, since a kill may have left the previous line incomplete.
                with explain_write_errors(folder), journal.open("a", encoding="ascii", newline="") as file:
                    file.write("".join(f"\n{line}" for line in self._unwritten_lines))
                self._unwritten_lines, self.save_error = [], ""
            except EngineError as error:
                self.save_error = str(error)

    def _append(self, entry: JournalEntry) -> None:
        with self._lock:
            self._unwritten_lines.append(json.dumps(_as_record(entry).model_dump()))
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
            design = _DesignRecord.model_validate(json.loads((folder / _DESIGN_FILE).read_bytes()))
            run = Run(read_document(design.document, str(folder), design.preset, design.is_fidelity))
            for entry in _read_journal(folder / _JOURNAL_FILE, design):
                run.add(entry)
        except (OSError, ValueError, LookupError) as error:
            problem = f"The experiment in {folder} is damaged, or from a newer version of ONNX Playground."
            raise EngineError(f"{problem} The other experiments are not affected.") from error
        saved = self._open[key] = SavedExperiment(key, _read_title(folder), design.load, run)
        return saved

    def latest_matching(self, experiment: Experiment, load: LoadOptions) -> SavedExperiment | None:
        """Returns the newest saved experiment that has the same definition and model load options, or None."""
        wanted = _design_text(experiment, load).encode()
        for item in self.listing():
            with suppress(OSError):
                if (_folder() / item.key / _DESIGN_FILE).read_bytes() == wanted:
                    return self.open(item.key)
        return None

    def listing(self) -> list[ExperimentSummary]:
        """Returns the experiments, newest first, including open ones that could not be written to disk."""
        titles = {path.parent.name: _read_title(path.parent) for path in _folder().glob(f"*/{_DESIGN_FILE}")}
        titles |= {key: saved.title for key, saved in list(self._open.items()) if saved.save_error}
        matches = filter(None, map(_KEY.fullmatch, titles))
        summaries = [ExperimentSummary(match[0], titles[match[0]], int(match[1]) / 1000) for match in matches]
        return sorted(summaries, key=lambda item: -item.created)

    def delete(self, key: str) -> None:
        if saved := self._open.pop(key, None):
            saved.is_deleted = True
            if saved.task:
                saved.task.cancel(wait=True)
        if _KEY.fullmatch(key):
            with explain_write_errors(_folder()), suppress(FileNotFoundError):
                shutil.rmtree(_folder() / key)


def _design_text(experiment: Experiment, load: LoadOptions) -> str:
    presets = [experiment.base.preset, *(variant.preset for variant in experiment.listed if variant.preset)]
    design = _DesignRecord(
        load=load,
        document=as_document(experiment, "", names_presets=True),
        presets={preset.name: (json.loads(json.dumps(dict(preset.values))), preset.is_users_own) for preset in presets},
        is_fidelity=experiment.is_fidelity,
    )
    return json.dumps(design.model_dump())


def _as_record(entry: JournalEntry) -> BaseModel:
    match entry:
        case Result():
            fields = {name: getattr(entry, name) for name in _ResultRecord.model_fields if name != "kind"}
            return _ResultRecord.model_validate(fields | {"scores": scores_to_json(entry.scores)})
        case Trial(number, variant, score, is_pruned):
            written = json.loads(json.dumps({"name": variant.name, **variant.definition}))
            return _TrialRecord(number=number, variant=written, score=score, is_pruned=is_pruned)
    return _PlainRecord.model_validate({"kind": _PLAIN_KINDS[type(entry)], "content": asdict(entry)})


def _read_journal(journal: Path, design: _DesignRecord) -> Iterator[JournalEntry]:
    """Yields an experiment's saved results and notes. A cut-off line is skipped, so resuming generates it again."""
    lines = journal.read_bytes().split(b"\n") if journal.exists() else []
    for line in lines:
        with suppress(ValueError):
            match record := _LINE_READER.validate_python(json.loads(line)):
                case _ResultRecord():
                    fields = record.model_dump(exclude={"kind", "place", "scores", "drifts"})
                    drifts = tuple(Drift(*drift) for drift in record.drifts)
                    scores = scores_from_json(record.scores)
                    yield Result(ReplyKey(*record.place), **fields, scores=scores, drifts=drifts)
                case _TrialRecord():
                    variant = read_variant(record.variant, record.number, design.preset)
                    yield Trial(record.number, variant, record.score, record.is_pruned)
                case _PlainRecord():
                    yield _PLAIN_READERS[record.kind].validate_python(record.content)


def _read_title(folder: Path) -> str:
    with suppress(OSError):
        return (folder / _TITLE_FILE).read_text(encoding="utf-8", errors="replace")
    return "Experiment"


def _folder() -> Path:
    return home() / "experiments"
