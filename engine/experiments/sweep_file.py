"""An experiment as a YAML file."""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Annotated, Any, cast

from pydantic import AfterValidator, BeforeValidator, Field

from engine.core.chat.pictures import open_picture
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams, chosen_values
from engine.core.options.presets import DEFAULT_PRESET, Preset, load_preset, yaml_text
from engine.core.options.table import OPTIONS, OptionValues
from engine.core.options.values import read_texts
from engine.core.parsing.typed_values import quote, read_int, suggest
from engine.core.parsing.validation import Count, EntryError, Name, Number, Section, Whole
from engine.core.parsing.yaml_files import read_yaml_file
from engine.core.storage import user_path
from engine.experiments.axes import read_axes, read_seeds, read_variant, value_name
from engine.experiments.cases.case import EXPECTED
from engine.experiments.cases.layouts import HEADINGS
from engine.experiments.cases.reading import CaseSet, listed_cases, read_cases
from engine.experiments.cases.table import heading
from engine.experiments.cases.writing import as_records
from engine.experiments.checks import CHECKS, Check, make_check
from engine.experiments.design import SET_BY_SEEDS, Axis, Experiment, Optimize, Variant
from engine.experiments.search_space import read_searchable

_MOST_BYTES = 100_000_000


def _read_check(given: dict[str, Any]) -> Check | None:
    if len(given) > 1:
        raise InputError(f"a sweep has one check, not {len(given)}. Remove the others.")
    return make_check(*next(iter(given.items()))) if given else None


def _read_cases(given: object) -> object:
    if not isinstance(given, str | list):
        raise ValueError("the name of a file, or a list")
    return given


def _read_searched(given: object) -> tuple[str, ...]:
    return tuple(read_searchable(name) for text in read_texts(given) for name in text.replace(",", " ").split())


_Cases = Annotated[Any, BeforeValidator(_read_cases)]


class _Keys(Section):
    @classmethod
    def other_key(cls, key: str) -> str | None:
        keys, what = cls.model_fields, "optimize" if "trials" in cls.model_fields else "a sweep"
        raise EntryError(key, f"{what} has no {quote(key)}.{suggest(key, keys)} Its keys are {', '.join(keys)}.")


class _Optimize(_Keys):
    trials: Count | None = None
    minutes: Annotated[Number, Field(gt=0)] | None = None
    options: Annotated[tuple[str, ...], BeforeValidator(_read_searched)] = ()
    examples: Annotated[Whole, Field(ge=0, le=64)] = Optimize.examples
    seed: Annotated[int, BeforeValidator(read_int), Field(ge=0, lt=2**32)] = 0

    def chosen(self) -> Optimize:
        trials = self.trials or (None if self.minutes else Optimize.trials)
        return Optimize(trials, self.minutes, self.options, self.examples, self.seed)


class _Entries(_Keys):
    model: Name | None = None
    preset: Name = DEFAULT_PRESET
    set: OptionValues | None = None
    vary: Annotated[dict[str, Any], AfterValidator(lambda given: read_axes(list(given.items())))] | None = None
    variants: list[dict[str, Any]] = Field(default_factory=list)
    cases: _Cases = None
    prompts: _Cases = None
    column: Name = ""
    seeds: Annotated[Any, BeforeValidator(read_seeds)] = (0,)
    check: Annotated[dict[str, Any], AfterValidator(_read_check)] | None = None
    optimize: _Optimize | None = None
    description: Any = ""


@dataclass(frozen=True)
class SweepFile:
    model: str | None
    experiment: Experiment
    cases: CaseSet
    notes: tuple[str, ...]


def read_optimize(given: dict[str, Any], source: str) -> Optimize:
    return _Optimize.checked(given, source).chosen()


def read_sweep_file(path: Path) -> SweepFile:
    """Files that it names are looked for beside it."""
    notes, names = list[str](), [*_Entries.model_fields, *_Optimize.model_fields, *OPTIONS, *CHECKS]
    given = read_yaml_file(path, _MOST_BYTES, names, lambda content: _Entries.checked(content, path), notes)

    def beside(name: str) -> str:
        near = path.parent / user_path(name)
        return str(near) if os.path.exists(near) else name  # noqa: PTH110 - Path's raises on a name that is too long

    try:
        experiment, cases = _experiment(given, beside, lambda name: load_preset(beside(name)))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SweepFile(given.model and beside(given.model), experiment, cases, tuple(notes))


def read_document(
    document: dict[str, Any], source: str, find_preset: Callable[[str], Preset], is_fidelity: bool
) -> Experiment:
    """What `as_document` made."""
    return replace(_experiment(_Entries.checked(document, source), str, find_preset)[0], is_fidelity=is_fidelity)


def as_document(experiment: Experiment, model: str, *, names_presets: bool = False) -> dict[str, Any]:
    """It needs no other file: unless it `names_presets`, one of the user's own is written out in full."""
    base, (column, cases), check = experiment.base, as_records(experiment.cases), experiment.own_check
    is_own, chosen = base.preset.is_users_own and not names_presets, chosen_values(base)
    document = {
        "model": model,
        "preset": "model-default" if is_own else base.preset.name,
        "set": {name: value for name, value in chosen.items() if is_own or base.origin(name) == "override"},
        "variants": [_written(variant, names_presets) for variant in experiment.listed],
        "vary": {axis.setting: _values(axis) for axis in experiment.axes},
        "seeds": experiment.seeds,
        "check": check and {check.kind: check.given},
        "optimize": experiment.optimize
        and {k: v for k, v in asdict(experiment.optimize).items() if v not in (None, ())},
        "column": column,
        "cases": cases,
    }
    plain: dict[str, Any] = json.loads(json.dumps({key: value for key, value in document.items() if value}))
    return plain


def sweep_file_text(experiment: Experiment, model: str) -> str:
    return yaml_text(as_document(experiment, model))


def _written(variant: Variant, names_presets: bool) -> dict[str, Any]:
    if variant.preset and variant.preset.is_users_own and not names_presets:
        values = {name: value for name, value in variant.preset.values.items() if name not in SET_BY_SEEDS}
        return {"name": variant.name, "preset": "model-default", **values, **variant.settings}
    return {"name": variant.name, **variant.written}


def _values(axis: Axis) -> object:
    is_named = any(name not in (value_name(value), f"#{at}") for at, (name, value) in enumerate(axis.values.items(), 1))
    return dict(axis.values) if is_named else list(axis.values.values())


def _experiment(
    given: _Entries, beside: Callable[[str], str], find_preset: Callable[[str], Preset]
) -> tuple[Experiment, CaseSet]:
    if given.cases is not None and given.prompts is not None:
        raise InputError("cases and prompts are two names for one thing. Remove one.")
    items = given.cases or given.prompts or []
    if isinstance(items, str):
        cases = read_cases(user_path(beside(items)), given.column)
    else:
        records = [_as_case(item, given.column) for item in items]
        cases = listed_cases(records, "The list of cases", given.column, lambda name: open_picture(beside(name)))
    axes = [
        Axis(axis.setting, {name: beside(value) for name, value in axis.values.items()})
        if axis.setting == "model"
        else axis
        for axis in cast(tuple[Axis, ...], given.vary or ())
    ]
    variants = [read_variant(entry, number, find_preset) for number, entry in enumerate(given.variants, 1)]
    variants = [
        Variant(one.name, {**one.settings, "model": beside(one.settings["model"])}, one.preset)
        if "model" in one.build
        else one
        for one in variants
    ]
    base = GeneratorParams(find_preset(given.preset), **(given.set.chosen if given.set else {}))
    check, optimize = cast(Check | None, given.check), given.optimize.chosen() if given.optimize else None
    if (
        check
        and not cases.columns[1:]
        and not {EXPECTED, *map(heading, cases.columns)} & {*map(heading, check.columns)}
    ):
        # In release 1, braces in a check were text.
        check = replace(check, is_literal=True)
    return Experiment(base, cases.cases, tuple(axes), tuple(variants), given.seeds, check, optimize), cases


def _as_case(item: Any, column: str) -> Any:
    """YAML takes `- Translate: hello` for a mapping."""
    if isinstance(item, dict) and len(item) == 1 and not {*item} <= {*HEADINGS, column}:
        [(key, value)] = item.items()
        raise InputError(
            f"the colon makes {quote(f'{key}: {value}')} a column with its value. Put quotes around that prompt."
        )
    return item
