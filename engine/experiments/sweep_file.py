"""Reads and writes sweep files, which describe an experiment in YAML."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import AfterValidator, BeforeValidator, Field

from engine.core.errors import InputError
from engine.core.notices import Notice
from engine.core.options.params import GeneratorParams, chosen_values
from engine.core.options.presets import DEFAULT_PRESET, Preset, load_preset, yaml_text
from engine.core.options.table import OPTIONS, OptionValues, find_option
from engine.core.options.values import read_texts
from engine.core.parsing.decoding import offering_encoding
from engine.core.parsing.typed_values import quote, read_int, suggest
from engine.core.parsing.validation import Count, EntryError, Flag, Integer, Name, Number, Section
from engine.core.parsing.yaml_files import read_yaml_file
from engine.core.storage import user_path
from engine.evaluation.cases.case import EXPECTED
from engine.evaluation.cases.known_layouts import KNOWN_COLUMNS
from engine.evaluation.cases.pictures import existing_picture
from engine.evaluation.cases.reading import CaseSet, listed_cases, read_cases
from engine.evaluation.cases.table import column_key
from engine.evaluation.cases.writing import as_records
from engine.evaluation.checks.check import KINDS, Check, make_check, takes_value
from engine.evaluation.example_pool import kept_pool
from engine.evaluation.scoring import ScoredCases, choose_scoring
from engine.evaluation.tasks.registry import find_task
from engine.experiments.axes import read_axes, read_seeds, read_variant, value_name
from engine.experiments.design import SET_BY_SEEDS, Axis, Experiment, Judge, Optimize, Variant, template_columns

_MAX_BYTES = 100_000_000


def _read_checks(raw: object) -> tuple[Check, ...]:
    """Parses one check, or a list of them. A check is `kind: value`, or only its kind if it takes no value."""
    checks = []
    for item in raw if isinstance(raw, list) else [raw]:
        if not isinstance(item, dict | str):
            raise ValueError("a check such as `contains: Paris`, or a list of checks")
        checks += [make_check(item)] if isinstance(item, str) else [make_check(*entry) for entry in item.items()]
    return tuple(checks)


def _require_name_or_list(raw: object) -> object:
    if not isinstance(raw, str | list):
        raise ValueError("the name of a file, or a list")
    return raw


def _read_search_options(raw: object) -> tuple[str, ...]:
    names = []
    for name in " ".join(read_texts(raw)).replace(",", " ").split():
        option = find_option(name)
        if not option.searchable:
            raise InputError(f"A search cannot generate values for {option.name}. List the values to try under vary.")
        names.append(option.name)
    return tuple(names)


_Cases = Annotated[Any, BeforeValidator(_require_name_or_list)]
_Columns = Annotated[tuple[Name, ...], BeforeValidator(lambda raw: raw if isinstance(raw, list) else [raw])]


class _SweepSection(Section):
    """A section of a sweep file, which refuses unknown keys."""

    @classmethod
    def other_key(cls, key: str) -> str | None:
        keys = cls.model_fields
        section = "optimize" if "trials" in keys else "judge" if "rubric" in keys else "a sweep file"
        raise EntryError(key, f"{section} has no key {quote(key)}.{suggest(key, keys)} Its keys are {', '.join(keys)}.")


class _OptimizeSection(_SweepSection):
    trials: Count | None = None
    minutes: Annotated[Number, Field(gt=0)] | None = None
    options: Annotated[tuple[str, ...], BeforeValidator(_read_search_options)] = ()
    examples: Annotated[Integer, Field(ge=0, le=64)] = Optimize.examples
    seed: Annotated[int, BeforeValidator(read_int), Field(ge=0, lt=2**32)] = 0
    train: Flag = False

    def chosen(self) -> Optimize:
        trials = self.trials or (None if self.minutes else Optimize.trials)
        return Optimize(trials, self.minutes, self.options, self.examples, self.seed, self.train)


class _JudgeSection(_SweepSection):
    model: Name
    rubric: Name


class _SweepDocument(_SweepSection):
    model: Name | None = None
    preset: Name = DEFAULT_PRESET
    set: OptionValues | None = None
    vary: Annotated[dict[str, Any], AfterValidator(lambda raw: read_axes(list(raw.items())))] | None = None
    variants: list[dict[str, Any]] = Field(default_factory=list)
    cases: _Cases = None
    prompts: _Cases = None
    test: _Cases = None
    column: _Columns = ()
    answer: _Columns | None = None
    task: Annotated[str, BeforeValidator(lambda raw: find_task(raw).name)] = ""
    replies: _Columns = ()
    encoding: Name = ""
    seeds: Annotated[Any, BeforeValidator(read_seeds)] = (0,)
    check: Annotated[Any, BeforeValidator(_read_checks)] = ()
    judge: _JudgeSection | None = None
    optimize: Annotated[_OptimizeSection, BeforeValidator(lambda raw: {} if raw == "true" else raw)] | None = None
    description: Any = ""


@dataclass(frozen=True)
class SweepFile:
    model: str | None
    experiment: Experiment
    cases: CaseSet
    notices: tuple[Notice, ...]


def read_optimize(raw: dict[str, Any], source: str) -> Optimize:
    return _OptimizeSection.checked(raw, source).chosen()


def read_sweep_file(path: Path) -> SweepFile:
    """Reads a sweep file. The models, presets, cases and pictures that it names are first looked for in its folder."""
    notices, names = list[Notice](), [*_SweepDocument.model_fields, *_OptimizeSection.model_fields, *OPTIONS, *KINDS]
    parsed = read_yaml_file(path, _MAX_BYTES, names, lambda content: _SweepDocument.checked(content, path), notices)

    def resolve(name: str) -> str:
        near = path.parent / user_path(name)
        return str(near) if os.path.exists(near) else name  # noqa: PTH110 - Path.exists raises on a very long name

    try:
        experiment, cases = _experiment(parsed, resolve, lambda name: load_preset(resolve(name)))
        reading = experiment.base.prompt_template, experiment.cases, parsed.column
        experiment = experiment.with_pools(lambda name: kept_pool(resolve(name), *reading))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SweepFile(parsed.model and resolve(parsed.model), experiment, cases, tuple(notices))


def read_document(
    document: dict[str, Any], source: str, find_preset: Callable[[str], Preset], is_fidelity: bool
) -> Experiment:
    """Rebuilds an experiment from a dict in the sweep file format, as `as_document` returns it."""
    experiment, _ = _experiment(_SweepDocument.checked(document, source), str, find_preset, is_saved=True)
    return replace(experiment, is_fidelity=is_fidelity)


def as_document(experiment: Experiment, model: str, *, names_presets: bool = False) -> dict[str, Any]:
    """Returns an experiment as a dict to save as YAML. User presets become plain settings, unless `names_presets`."""
    base = experiment.base
    column, cases = as_records(experiment.cases)
    is_inlined, chosen = base.preset.is_users_own and not names_presets, chosen_values(base)
    optimize = asdict(experiment.optimize) if experiment.optimize else {}
    document = {
        "model": model,
        "preset": "model-default" if is_inlined else base.preset.name,
        "set": {name: value for name, value in chosen.items() if is_inlined or base.origin(name) == "override"},
        "variants": [_variant_entry(variant, names_presets) for variant in experiment.listed],
        "vary": {axis.setting: _axis_entry(axis) for axis in experiment.axes},
        "seeds": experiment.seeds,
        "task": experiment.task.name,
        "answer": experiment.task.answer_columns,
        "replies": experiment.replies,
        "check": [{one.kind: one.value} if takes_value(one.kind) else one.kind for one in experiment.checks],
        "judge": experiment.judge and asdict(experiment.judge),
        "optimize": {name: value for name, value in optimize.items() if value is not False and value not in (None, ())},
        "column": column,
        "cases": cases[: experiment.test_cases.start],
        "test": cases[experiment.test_cases.start :],
    }
    return dict(json.loads(json.dumps({key: value for key, value in document.items() if value or key == "answer"})))


def sweep_file_text(experiment: Experiment, model: str) -> str:
    return yaml_text(as_document(experiment, model))


def _variant_entry(variant: Variant, names_presets: bool) -> dict[str, Any]:
    if variant.preset and variant.preset.is_users_own and not names_presets:
        values = {name: value for name, value in variant.preset.values.items() if name not in SET_BY_SEEDS}
        return {"name": variant.name, "preset": "model-default", **values, **variant.settings}
    return {"name": variant.name, **variant.definition}


def _axis_entry(axis: Axis) -> object:
    """Returns a varied setting's values for the YAML file: a dict if the user named any of them, or else a list."""
    is_named = any(name not in (value_name(value), f"#{at}") for at, (name, value) in enumerate(axis.values.items(), 1))
    return dict(axis.values) if is_named else list(axis.values.values())


def _experiment(
    parsed: _SweepDocument,
    resolve: Callable[[str], str],
    find_preset: Callable[[str], Preset],
    *,
    is_saved: bool = False,
) -> tuple[Experiment, CaseSet]:
    def find_picture(name: str) -> Path:
        return existing_picture(name, user_path(resolve(name)))

    if parsed.cases is not None and parsed.prompts is not None:
        raise InputError("the keys cases and prompts mean the same. Remove one of them.")
    if parsed.encoding and not isinstance(parsed.cases or parsed.prompts, str):
        raise InputError("encoding is for a file of cases, but these cases are listed here. Remove that key.")

    def read(items: str | list[Any], source: str) -> CaseSet:
        if isinstance(items, str):
            with offering_encoding("encoding:"):
                return read_cases(user_path(resolve(items)), parsed.column, encoding=parsed.encoding)
        for item in items:
            _refuse_unquoted_colon(item, parsed.column)
        return listed_cases(items, source, parsed.column, find_picture, is_saved=is_saved)

    cases = read(parsed.cases or parsed.prompts or [], "The list of cases")
    test = read(parsed.test, "The list of test cases") if parsed.test is not None else None
    every_case = (*cases.cases, *(test.cases if test else ()))
    axes = list(cast(tuple[Axis, ...], parsed.vary or ()))
    for index, axis in enumerate(axes):
        if axis.setting == "model":
            axes[index] = Axis("model", {name: resolve(model) for name, model in axis.values.items()})
    variants = [read_variant(entry, number, find_preset) for number, entry in enumerate(parsed.variants, 1)]
    for index, variant in enumerate(variants):
        if "model" in variant.build:
            variants[index] = replace(variant, settings={**variant.settings, "model": resolve(variant.build["model"])})
    base = GeneratorParams(find_preset(parsed.preset), **(parsed.set.chosen if parsed.set else {}))
    optimize = parsed.optimize.chosen() if parsed.optimize else None
    judge = Judge(resolve(parsed.judge.model), parsed.judge.rubric) if parsed.judge else None
    # If the cases have a single column, braces in a check are plain text, unless they name that column or `expected`.
    known = {EXPECTED, *map(column_key, cases.columns)}
    checks = [
        replace(one, is_literal=True)
        if len(cases.columns) == 1 and known.isdisjoint(map(column_key, one.columns))
        else one
        for one in parsed.check
    ]
    if is_saved:
        answered = tuple(replace(case, answer_columns=parsed.answer or ()) for case in every_case)
        scored = ScoredCases(answered, parsed.task, tuple(checks))
    else:
        taken = [*template_columns(base, axes, variants), *parsed.replies]
        scored = choose_scoring(every_case, parsed.answer, parsed.task, checks, taken)
    design = (base, scored.cases, tuple(axes), tuple(variants), parsed.seeds, scored.checks, optimize)
    test_count, notices = (len(test.cases), test.notices) if test else (0, ())
    experiment = Experiment(*design, task_name=scored.task, replies=parsed.replies, judge=judge, test_count=test_count)
    return experiment, replace(cases, cases=scored.cases[: len(cases.cases)], notices=(*cases.notices, *notices))


def _refuse_unquoted_colon(item: Any, columns: tuple[str, ...]) -> None:
    """Raises InputError for an unquoted prompt such as `- Translate: hello`, which YAML parses as a mapping."""
    if isinstance(item, dict) and len(item) == 1 and not {*item} <= {*KNOWN_COLUMNS, *columns}:
        [(key, value)] = item.items()
        raise InputError(f"YAML reads {quote(f'{key}: {value}')} as a key and a value. Put quotes around that prompt.")
