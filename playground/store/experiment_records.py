"""The stored form of an experiment's design and of its journal's entries.

Changing a record class here, or the fields of a class in `_PLAIN_KINDS`, needs a new format number and a migration.
"""

import json
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from engine import InputError
from engine.core.notices import Code, Notice
from engine.core.options.presets import Preset
from engine.core.options.table import read_options
from engine.core.requests.load_options import LoadOptions
from engine.evaluation.checks.verdict import Part
from engine.experiments.axes import read_variant
from engine.experiments.design import Experiment, Judge
from engine.experiments.results import Drift, ReplyKey, Result
from engine.experiments.run import (
    CaseSplit,
    Finalist,
    JournalEntry,
    Overruling,
    RunEnding,
    RunNotice,
    Threshold,
    TrainingStep,
    Trial,
    VariantBuild,
    Vote,
    WordCounts,
)
from engine.experiments.sweep_file import as_document, read_document
from engine.shipping.replay import scores_from_json, scores_to_json


class DesignRecord(BaseModel):
    """An experiment's saved definition. `document` is in sweep file format; `presets` copies the presets it names."""

    format: Literal[2] = 2
    load: LoadOptions
    document: dict[str, Any]
    presets: dict[str, tuple[dict[str, Any], bool]]
    is_fidelity: bool

    def preset(self, name: str) -> Preset:
        values, is_users_own = self.presets[name]
        return Preset(name, read_options(values), is_users_own=is_users_own)


# The four shapes of a journal line.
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
    reason: str = ""
    parts: list[tuple[str, str, str, bool]] = []
    probability: float | None = None
    prompt_tokens: int = 0


class _TrialRecord(BaseModel):
    kind: Literal["trial"] = "trial"
    number: int
    variant: dict[str, Any]
    score: float
    is_pruned: bool


class _NoticeContent(BaseModel):
    text: str
    variant: str = ""
    code: Code = Code.UNCODED


class _NoticeRecord(BaseModel):
    kind: Literal["note"] = "note"
    content: _NoticeContent


class _PlainRecord(BaseModel):
    kind: Literal["build", "split", "ending", "overruling", "vote", "judge", "finalist", "words", "step", "threshold"]
    content: dict[str, Any]


_Line = _ResultRecord | _TrialRecord | _NoticeRecord | _PlainRecord
_LINE_READER: TypeAdapter[_Line] = TypeAdapter(Annotated[_Line, Field(discriminator="kind")])
# The entries that are stored field by field, with their names in the journal. Stored names must never change.
_PLAIN_KINDS = {VariantBuild: "build", CaseSplit: "split", RunEnding: "ending"}
_PLAIN_KINDS |= {Overruling: "overruling", Vote: "vote", Judge: "judge", Threshold: "threshold"}
_PLAIN_KINDS |= {Finalist: "finalist", WordCounts: "words", TrainingStep: "step"}
_PLAIN_READERS: dict[str, TypeAdapter[JournalEntry]] = {kind: TypeAdapter(cls) for cls, kind in _PLAIN_KINDS.items()}


def experiment_in(design: DesignRecord, folder: object) -> Experiment:
    try:
        return read_document(design.document, str(folder), design.preset, design.is_fidelity)
    except InputError:
        # Serves a stored format: release 2 ran a schema that it could not enforce whole, without being told to.
        options = {**design.document.get("set", {}), "allow_partial_schema": True}
        return read_document(design.document | {"set": options}, str(folder), design.preset, design.is_fidelity)


def design_of(experiment: Experiment, load: LoadOptions) -> DesignRecord:
    presets = [experiment.base.preset, *(variant.preset for variant in experiment.listed if variant.preset)]
    return DesignRecord(
        load=load,
        document=as_document(experiment, "", names_presets=True),
        presets={preset.name: (json.loads(json.dumps(dict(preset.values))), preset.is_users_own) for preset in presets},
        is_fidelity=experiment.is_fidelity,
    )


def as_line(entry: JournalEntry) -> str:
    return json.dumps(_as_record(entry).model_dump())


def _as_record(entry: JournalEntry) -> BaseModel:
    match entry:
        case Result():
            fields = {name: getattr(entry, name) for name in _ResultRecord.model_fields if name != "kind"}
            return _ResultRecord.model_validate(fields | {"scores": scores_to_json(entry.scores)})
        case Trial(number, variant, score, is_pruned):
            written = json.loads(json.dumps({"name": variant.name, **variant.definition}))
            return _TrialRecord(number=number, variant=written, score=score, is_pruned=is_pruned)
        case RunNotice(notice, variant_key):
            return _NoticeRecord(content=_NoticeContent(text=notice.text, variant=variant_key, code=notice.code))
    return _PlainRecord.model_validate({"kind": _PLAIN_KINDS[type(entry)], "content": asdict(entry)})


def as_entry(line: object, design: DesignRecord) -> JournalEntry:
    """Returns the entry in a parsed line of the journal. Raises ValueError if it has none."""
    match record := _LINE_READER.validate_python(line):
        case _ResultRecord():
            fields = record.model_dump(exclude={"kind", "place", "scores", "drifts", "parts"})
            fields["parts"] = tuple(Part(*part) for part in record.parts)
            drifts = tuple(Drift(*drift) for drift in record.drifts)
            return Result(ReplyKey(*record.place), **fields, scores=scores_from_json(record.scores), drifts=drifts)
        case _TrialRecord():
            variant = read_variant(record.variant, record.number, design.preset)
            return Trial(record.number, variant, record.score, record.is_pruned)
        case _NoticeRecord(content=content):
            return RunNotice(Notice(content.code, content.text), content.variant)
    return _PLAIN_READERS[record.kind].validate_python(record.content)
