"""The design of an experiment: its variants, cases, seeds and check, which are validated before anything runs."""

import itertools
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from engine.core.chat.messages import Message
from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.framing import column_template, columns_in
from engine.core.options.params import GeneratorParams, option_notices, refuse_conflicts, with_changes
from engine.core.options.presets import Preset
from engine.core.options.table import OPTIONS
from engine.core.parsing.typed_values import listed, quote, suggest
from engine.core.requests.request import Generate
from engine.evaluation.cases.case import EXPECTED, Case, as_label
from engine.evaluation.cases.table import column_key
from engine.evaluation.checks.check import Check
from engine.evaluation.scoring import Scoring
from engine.evaluation.tasks.base import BaseTask
from engine.evaluation.tasks.label import Label
from engine.evaluation.tasks.registry import find_task, proposed_task
from engine.evaluation.tasks.tool_call import ToolCalling
from engine.experiments.batching import for_one_reply
from engine.shipping.obstacles import option_obstacles
from engine.text.framing import apply_prompt_template

MAX_REPLIES = 20_000
BUILD_SETTINGS = ("model", "precision", "provider")
SET_BY_SEEDS = frozenset({"random_seed", "num_samples", "num_return_sequences"})
# A variant with this setting takes its replies from a column of the cases, and needs no model.
REPLIES = "replies"


@dataclass(frozen=True)
class Variant:
    """One configuration to test: `settings` on top of a `preset`, or else of the experiment's starting settings."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    preset: Preset | None = None

    @cached_property
    def key(self) -> str:
        """The identifier under which the variant's results are stored. It does not depend on the variant's name."""
        return json.dumps(self.definition, sort_keys=True)

    @property
    def definition(self) -> dict[str, Any]:
        """The variant's preset name and settings, as a sweep file lists them."""
        return ({"preset": self.preset.name} if self.preset else {}) | dict(self.settings)

    @property
    def options(self) -> dict[str, Any]:
        return {name: value for name, value in self.settings.items() if name in OPTIONS}

    @property
    def build(self) -> dict[str, Any]:
        """The variant's model, precision and provider settings, if any. Applying these means loading another model."""
        return {name: value for name, value in self.settings.items() if name in BUILD_SETTINGS}


@dataclass(frozen=True)
class Axis:
    """A setting that an experiment varies, with the values to try, keyed by their display names."""

    setting: str
    values: Mapping[str, Any]


@dataclass(frozen=True)
class Optimize:
    """What a search may do: its trials and minutes (None is no limit), options, fixed examples, and training."""

    trials: int | None = 30
    minutes: float | None = None
    options: tuple[str, ...] = ()
    examples: int = 8
    seed: int = 0
    train: bool = False


@dataclass(frozen=True)
class Judge:
    """A model that compares pairs of replies by a rubric."""

    model: str
    rubric: str


@dataclass(frozen=True)
class Experiment:
    """An experiment's design: each listed variant is tried with every combination of the values of the `axes`.

    With `optimize`, the variants and axes are only what a search may choose from. With `is_fidelity`, the second of
    two variants is compared with the first, token by token. `base` has the starting settings. `task_name` is
    proposed from the cases' answers if it is empty. Each column in `replies` is a variant, in place of any others.
    The last `test_count` cases are the user's own test cases, which a search holds out.
    """

    base: GeneratorParams
    cases: tuple[Case, ...]
    axes: tuple[Axis, ...] = ()
    listed: tuple[Variant, ...] = ()
    seeds: tuple[int, ...] = (0,)
    checks: tuple[Check, ...] = ()
    optimize: Optimize | None = None
    is_fidelity: bool = False
    task_name: str = ""
    replies: tuple[str, ...] = ()
    judge: Judge | None = None
    test_count: int = 0

    def __post_init__(self) -> None:
        if fixed := SET_BY_SEEDS & self.varied_settings:
            raise InputError(f"{min(fixed)} cannot be varied. For several replies to each case, use more seeds.")
        if not self.cases:
            raise InputError("There are no cases. Give at least one prompt.")
        if self.replies and (self.optimize or self.axes or self.listed or len(self.seeds) > 1):
            raise InputError(
                "The replies are given, so no setting or seed can be varied. Remove those, or the replies."
            )
        if self.test_count and not self.optimize:
            raise InputError("Test cases are for a search to hold out. Add `optimize`, or give them as the cases.")
        if not self.optimize:
            self._check_variants()
        if self.judge and not self.optimize and len(self.variants) < 2:
            raise InputError("A judge compares two replies to a case, but there is only one variant. Add another.")
        self._check_columns()

    @cached_property
    def variants(self) -> tuple[Variant, ...]:
        """Every configuration to run. Empty for an Optuna search, which creates its configurations trial by trial."""
        if self.replies:
            return tuple(Variant(column, {REPLIES: column}) for column in self.replies)
        picks = itertools.product(self.listed or [Variant("")], *(axis.values for axis in self.axes))
        return () if self.optimize else tuple(self.with_values(variant, names) for variant, *names in picks)

    @property
    def varied_settings(self) -> set[str]:
        return {axis.setting for axis in self.axes} | {name for variant in self.listed for name in variant.settings}

    @property
    def size(self) -> int:
        """The number of replies: variants times cases times seeds."""
        variant_count = max(1, len(self.listed), len(self.replies)) * math.prod(len(axis.values) for axis in self.axes)
        return variant_count * len(self.cases) * len(self.seeds)

    @cached_property
    def task(self) -> BaseTask:
        return find_task(self.task_name)(self.cases, self.checks) if self.task_name else proposed_task(self.cases)

    @cached_property
    def scoring(self) -> Scoring:
        """How replies are judged. A search that has nothing else to go by aims at replies that end without a loop."""
        scoring = Scoring(self.task, self.checks)
        return Scoring(self.task, (Check("ends"),)) if self.optimize and not scoring.checks else scoring

    @cached_property
    def aims_at_answers(self) -> bool:
        """Whether replies are compared with the cases' answers."""
        return bool(self.scoring.columns and self.task.cases)

    @cached_property
    def unscorable(self) -> dict[int, str]:
        """Why replies to a case cannot be judged, by the case's index."""
        return {at: why for at, case in enumerate(self.cases) if (why := self.scoring.why_unscorable(case))}

    @cached_property
    def questions(self) -> list[tuple[str, ...]]:
        """For each case, a value that is equal for cases which ask the model the same."""
        columns = self._template_columns()
        return [(case.question, *map(case.text_in, columns)) for case in self.cases]

    @cached_property
    def is_scorable(self) -> NDArray[np.bool_]:
        return np.array([at not in self.unscorable for at in range(len(self.cases))])

    @cached_property
    def label_indices(self) -> NDArray[np.intp]:
        """For each case, the index of its answer among the task's labels, or -1 if it has none."""
        indices = {key: at for at, key in enumerate(self.task.by_key)} if isinstance(self.task, Label) else {}
        return np.array([indices.get(as_label(case.expected), -1) for case in self.cases])

    @cached_property
    def is_copy(self) -> NDArray[np.bool_]:
        """For each case, whether it repeats a test case or an earlier case, with its answer. Copies do not count."""
        columns, first = self.scoring.columns, dict[object, int]()
        cells = ([as_label(case.text_in(name)) for name in columns] for case in self.cases)
        keys = [(*asked, *own) for asked, own in zip(self.questions, cells, strict=True)]
        for at in self.test_cases:
            first.setdefault(keys[at], at)
        return np.array([first.setdefault(key, at) != at for at, key in enumerate(keys)])

    @property
    def test_cases(self) -> range:
        return range(len(self.cases) - self.test_count, len(self.cases))

    @cached_property
    def other_columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for case in self.cases for name in case.columns))

    @cached_property
    def has_chats(self) -> bool:
        return any(len(case.messages) > 1 or case.follow_ups for case in self.cases)

    @cached_property
    def baselines(self) -> dict[tuple[int, ...] | None, Any]:
        """The majority baselines that ranking.py has worked out, by their cases. Each needs a check of every case."""
        return {}

    def with_values(self, variant: Variant, names: Sequence[str]) -> Variant:
        """Returns `variant` plus one value for each varied setting. `names` selects the values by display name."""
        picked = list(zip(self.axes, names, strict=True))
        settings = {**variant.settings, **{axis.setting: axis.values[name] for axis, name in picked}}
        name = ", ".join(filter(None, [variant.name, *(f"{axis.setting} {name}" for axis, name in picked)]))
        return Variant(name or "starting settings", settings, variant.preset)

    def params(self, variant: Variant) -> GeneratorParams:
        """Returns a variant's complete settings: its options on top of its preset or of the starting settings."""
        start = GeneratorParams(variant.preset) if variant.preset else self.base
        return for_one_reply(with_changes(start, variant.options))

    def with_pools(self, rename: Callable[[str], str]) -> "Experiment":
        """Returns the experiment with every value of the option example_pool passed through `rename`."""

        def renamed(variant: Variant) -> Variant:
            pool = (variant.options.keys() & {"example_pool"} or variant.preset) and self.params(variant).example_pool
            return replace(variant, settings={**variant.settings, "example_pool": rename(pool)}) if pool else variant

        base = self.base.replace(example_pool=rename(self.base.example_pool)) if self.base.example_pool else self.base
        axes = tuple(
            Axis(axis.setting, {name: pool and rename(pool) for name, pool in axis.values.items()})
            if axis.setting == "example_pool"
            else axis
            for axis in self.axes
        )
        changed = base, axes, tuple(map(renamed, self.listed))
        if changed == (self.base, self.axes, self.listed):
            return self
        return replace(self, base=base, axes=axes, listed=changed[2])

    def notices(self) -> list[Notice]:
        """Returns warnings about likely mistakes, such as an option with no effect or a check that ignores answers."""
        notices = []
        if rows := [self.params(variant) for variant in self.variants]:
            varied = dict.fromkeys(name for variant in self.variants for name in variant.options)
            inert = [name for name in varied if all(params.why_inert(name) for params in rows)]
            first, *others = (option_notices(params, exclude=varied) for params in rows)
            notices = [Notice(Code.NO_EFFECT, f"{name}: {rows[0].why_inert(name)}") for name in inert]
            notices += [notice for notice in first if all(notice in own for own in others)]
        if not self.replies:
            found = (one for params in rows or [self.base] for one in option_obstacles(params))
            notices += dict.fromkeys(Notice(Code.EXPORT_OMITS, str(one)) for one in found)
        checks, mistakes = self.scoring.checks, []
        if self.checks and Scoring(self.task).checks and not self.scoring.columns:
            mistakes.append("The checks ignore the expected answers. To use those too, add the check task.")
        for check in checks:
            if check.is_literal and check.placeholders:
                mistakes.append(f"No column is called {check.placeholders[0]}, so the braces count as plain text.")
        notices += [Notice(Code.LIKELY_MISTAKE, text) for text in mistakes]
        if checks and (numbers := [at + 1 for at in self.unscorable]):
            which = f"{'cases' if len(numbers) > 1 else 'case'} {listed(numbers)}"
            which += f". In case {numbers[0]}:" if len(set(self.unscorable.values())) > 1 else "."
            notices.append(Notice(Code.NOT_SCORED, f"Not scored: {which} {self.unscorable[numbers[0] - 1]}"))
        return notices

    def require_fair(self) -> None:
        """Raises InputError if the model would be shown the answer that it is scored on, or would lack its tools."""
        scored = {*self.scoring.columns} & {EXPECTED}
        scored |= {name for case in self.task.cases[:1] for name in case.answer_names if scored}
        if shown := [name for name in self._template_columns() if column_key(name) in map(column_key, scored)]:
            raise InputError(
                f"prompt_template contains {{{{{shown[0]}}}}}, so the model would be shown the answer that it is "
                "scored on. Remove it or, if you mean that, copy the column under another name."
            )
        with_tools = [case for case in self.cases if case.tools_column]
        if with_tools and "tools" in self.varied_settings:
            raise InputError("tools cannot be varied, since the cases bring their own. Rename their column of tools.")
        has_tools = with_tools or any(self.params(variant).tools for variant in self.listed or [Variant("")])
        if isinstance(self.task, ToolCalling) and not (has_tools or "tools" in self.varied_settings):
            raise InputError(
                "The cases expect calls, but there are no tools. Set the option tools, or add that column."
            )

    def _template_columns(self) -> list[str]:
        return template_columns(self.base, self.axes, self.listed)

    def _check_variants(self) -> None:
        if self.size > MAX_REPLIES:
            raise InputError(f"The experiment needs {self.size:,} replies, but the limit is {MAX_REPLIES:,}. Split it.")
        seen: dict[str, Variant] = {}
        for variant in self.variants:
            refuse_conflicts(self.params(variant))
            if seen.setdefault(variant.key, variant) is not variant:
                raise InputError(f"Two variants are the same: {seen[variant.key].name}. Change or remove one.")
        if twice := [name for name, count in Counter(one.name for one in self.variants).items() if count > 1]:
            raise InputError(f"Two variants are called {quote(twice[0])}. Rename one.")

    def _check_columns(self) -> None:
        known = list(dict.fromkeys(name for case in self.cases for name in (*case.sent, *case.columns)))
        in_checks = [name for check in self.checks for name in check.columns]
        has_answers = any(case.answer_names for case in self.cases)
        for source, names in (("prompt_template", self._template_columns()), ("The check", in_checks)):
            unknown = [name for name in names if column_key(name) not in map(column_key, known)]
            if unknown := [name for name in unknown if not (name == EXPECTED and has_answers)]:
                raise InputError(
                    f"{source} uses {{{{{unknown[0]}}}}}, but no such column exists.{suggest(unknown[0], known)} "
                    f"The cases have {listed(known, 20) if known else 'only a prompt'}."
                )
        for name in self.replies:
            if column_key(name) not in map(column_key, known):
                raise InputError(f"There is no column {quote(name)} of replies. The cases have {listed(known, 20)}.")
        if self.scoring.checks and all(map(self.scoring.why_unscorable, self.cases)):
            raise InputError(f"No case can be scored. {self.unscorable[0]}")


def template_columns(base: GeneratorParams, axes: Sequence[Axis], variants: Sequence[Variant]) -> list[str]:
    """Returns the names of the columns that any of an experiment's prompt templates shows the model."""
    templates = [value for axis in axes if axis.setting == "prompt_template" for value in axis.values.values()]
    for variant in variants or [Variant("")]:
        start = GeneratorParams(variant.preset) if variant.preset else base
        templates.append(variant.options.get("prompt_template", start.prompt_template))
    return list(dict.fromkeys(name for template in templates for name in columns_in(template)))


def params_for(params: GeneratorParams, case: Case) -> GeneratorParams:
    """Returns the settings with the case's own tools, if it has any."""
    return params.replace(tools=case.cell(case.tools_column)) if case.tools_column else params


def request_for(params: GeneratorParams, case: Case, chat: Sequence[Message] = ()) -> Generate:
    """Returns the request for a case's messages, or `chat` if given, with a template's columns filled in."""
    template = column_template(params.prompt_template)
    messages = tuple(apply_prompt_template(message, template, case.text_in) for message in chat or case.messages)
    return Generate(params=params_for(params, case), messages=messages, is_framed=bool(template))
