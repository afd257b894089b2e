"""Defines the settings that a search may try. Its task knows only the cases that are not held out."""

import itertools
import json
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from engine.core.options.framing import column_template
from engine.core.options.grammar import regex_literal
from engine.core.options.params import GeneratorParams, conflict_in
from engine.core.options.table import OPTIONS, read_options
from engine.core.options.values import MAX_LABELS
from engine.evaluation.cases.case import Case, as_label
from engine.evaluation.checks.check import TASK_RULE
from engine.evaluation.example_pool import ExamplePool, can_be_example, example_reply, load_pool
from engine.evaluation.tasks.base import Recipe
from engine.evaluation.tasks.label import Label
from engine.experiments.design import Experiment, Variant
from engine.experiments.run import CaseSplit
from engine.handle import ModelHandle
from engine.shipping.obstacles import LABEL_PENALTIES
from engine.text.framing import apply_prompt_template

_SEARCH_RULES = {name: option.searchable for name, option in OPTIONS.items() if option.searchable}
SEARCHABLE = tuple(sorted(_SEARCH_RULES, key=lambda name: _SEARCH_RULES[name].rank))
# The options that are searched by default, with and without expected answers. onnxruntime-genai supports them all.
DEFAULT_FOR_ANSWERS = tuple(name for name in SEARCHABLE if _SEARCH_RULES[name].default_for == "answers")
DEFAULT_FOR_ENDINGS = tuple(name for name in SEARCHABLE if _SEARCH_RULES[name].default_for == "endings")
_EXAMPLE_ORDERS = 3
_SPARE_TOKENS = 4


def searched_options(experiment: Experiment) -> tuple[str, ...]:
    """Returns the generation options for Optuna to tune: `optimize.options`, or defaults if nothing else is varied."""
    assert experiment.optimize
    usual = DEFAULT_FOR_ANSWERS if experiment.aims_at_answers else DEFAULT_FOR_ENDINGS
    defaults = () if experiment.axes or experiment.listed else usual
    varied = {axis.setting for axis in experiment.axes}
    recipe = outline_of_recipe(experiment)
    needs: dict[str, object] = {"raw": recipe.starts, "reply_start": recipe.starts, "json_schema": recipe.schema}
    needs |= {"regex": recipe.labels, "labels": recipe.labels, "nearest_examples": has_examples(experiment)}
    return tuple(
        name for name in experiment.optimize.options or defaults if name not in varied and needs.get(name, True)
    )


def outline_of_recipe(experiment: Experiment) -> Recipe:
    """Returns the recipe for all scored cases. It only tells what a search can do, since it knows the held-out ones."""
    return experiment.task.knowing(list(itertools.compress(experiment.cases, experiment.is_scorable))).recipe()


def has_examples(experiment: Experiment) -> bool:
    """Returns whether any case can be shown to the model as an example."""
    cases = filter(can_be_example, experiment.cases)
    return experiment.aims_at_answers and any(example_reply(experiment.scoring, case) for case in cases)


class Chooser(Protocol):
    """The part of Optuna's Trial that chooses values."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any: ...

    def suggest_int(self, name: str, low: int, high: int) -> int: ...


class FixedChoices(dict[str, Any]):
    """Chooses the values that it has, and otherwise the first."""

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self[name] if self.get(name) in choices else choices[0]

    def suggest_int(self, name: str, low: int, high: int) -> int:
        return int(self.get(name, low))


class SearchSpace:
    """Makes the variants of one experiment's search, from the cases that are not held out."""

    def __init__(self, experiment: Experiment, split: CaseSplit, model: ModelHandle) -> None:
        assert experiment.optimize
        self._experiment, self._options, self._model = experiment, searched_options(experiment), model
        self._held_out = [experiment.cases[number] for number in split.held_out]
        self.seen = [experiment.cases[number] for number in (*split.scored, *split.examples)]
        self.scoring = replace(experiment.scoring, task=experiment.task.knowing(self.seen))
        self._recipe = self.scoring.task.recipe()
        example_cases = filter(can_be_example, (experiment.cases[number] for number in split.examples))
        self._examples = [(case, reply) for case in example_cases if (reply := self._reply_to(case))]
        self._max_examples = min(experiment.optimize.examples, len(self._examples))
        self._fixed: dict[str, Any] = {}
        self._longest_answer = 0  # In tokens. It is 0 if replies may be long.
        if experiment.aims_at_answers and set(self._options) & set(DEFAULT_FOR_ANSWERS):
            self._fixed = {} if set(self._options) - set(DEFAULT_FOR_ANSWERS) else {"do_sample": False}
            answers = {self._reply_to(case) for case in self.seen}
            is_exact = all(check.kind in (TASK_RULE, "equals", "json_fields") for check in experiment.checks)
            if is_exact and self._recipe.is_short and "\n" not in "".join(answers):
                self._longest_answer = max(len(model.tokenizer.encode_text(answer)) for answer in answers)

    def start(self) -> Variant:
        """Returns the starting settings. Where only a label is right, a reply is cut once it is too long to be one."""
        is_label = "labels" in self._options and isinstance(self.scoring.task, Label)
        cut = cut_after_label(self._model, self._experiment.base, self._longest_answer) if is_label else {}
        return self.fair(Variant("starting settings", cut))

    def fair(self, variant: Variant) -> Variant:
        """Returns a variant whose example_pool, if it has one, lacks the held-out cases."""
        if not (name := self._experiment.params(variant).example_pool):
            return variant
        pool = load_pool(name)
        rest = pool.without(self._held_out)
        if len(rest.entries) == len(pool.entries):
            return variant
        return replace(variant, settings={**variant.settings, "example_pool": rest.keep(name)})

    def initial_trials(self) -> list[dict[str, Any]]:
        """Returns promising Optuna trials to run first: a clear task, all examples and a constraint on the reply."""
        if not {"prompt_template", "examples"} <= set(self._options):
            return []
        trial = {"prompt_template": 1, "examples": self._max_examples, "order": 0, "reply_start": 1}
        trial |= {"regex": True, "json_schema": True} | ({"variant": 0} if self._experiment.listed else {})
        return [trial | {"raw": False}, trial | {"raw": True}, trial | {"raw": False, "examples": 0, "reply_start": 0}]

    def nearest_trials(self) -> list[Variant]:
        """Returns the variants with nearest examples, with the one that usually wins first."""
        if "nearest_examples" not in self._options:
            return []
        pool, count = ExamplePool.of(self.seen, self._reply_to), OPTIONS["nearest_examples"].default
        if own := self._experiment.params(self.start()).example_pool:
            theirs = load_pool(own).entries
            pool = ExamplePool((*theirs, *pool.without([Case.of(one.prompt) for one in theirs]).entries))
        if len(pool.entries) < 2:
            return []
        chat = FixedChoices(prompt_template=1, reply_start=1, regex=True, json_schema=True)
        plain = FixedChoices(chat, prompt_template=len(self._recipe.templates), raw=True)
        first, second = (plain, chat) if self._recipe.learns_from_examples else (chat, plain)
        ways = [(first, count), (first, 2 * count), (second, count)]
        options, name = [one for one in self._options if one in DEFAULT_FOR_ANSWERS], pool.keep("cases")
        has_letters = self._recipe.labels and not isinstance(self.scoring.task, Label)
        # The letter of another multiple-choice question says nothing about this one.
        values = {"example_pool": name} | ({"example_votes": 0} if has_letters else {})
        return [self.suggest(way, options, nearest_examples=count, **values) for way, count in ways]

    def training_params(self) -> GeneratorParams:
        """Returns the settings to train for: the starting ones, greedy, and held to the task's labels or schema."""
        return settings_to_train_for(self._experiment.params(self.fair(Variant(""))), self._recipe, self._model)

    def suggest(self, trial: Chooser, options: Sequence[str] | None = None, **values: Any) -> Variant:
        """Returns the settings that `trial` chooses, and `values`. What a user's variant or axis sets is kept."""
        experiment, recipe = self._experiment, self._recipe

        def choose(setting: str, choices: list[Any]) -> Any:
            return choices[trial.suggest_categorical(setting, range(len(choices)))]

        listed = choose("variant", list(experiment.listed)) if experiment.listed else Variant("")
        variant = experiment.with_values(listed, [choose(axis.setting, list(axis.values)) for axis in experiment.axes])
        base = experiment.params(variant)
        options = [name for name in (self._options if options is None else options) if name not in variant.options]
        for option in (OPTIONS[name] for name in options if name != "nearest_examples"):
            if option.slider:
                low, high, step = _SEARCH_RULES[option.name].range or option.slider
                steps = trial.suggest_int(option.name, 0, round((high - low) / step))
                values[option.name] = round(low + step * steps, 4)
            elif isinstance(option.default, bool):
                values[option.name] = trial.suggest_categorical(option.name, (False, True))
        is_raw = values.get("raw", base.raw)
        if "reply_start" in options:
            start = choose("reply_start", [base.reply_start, *recipe.starts])
            values["reply_start"] = start or ("Answer:" if is_raw else "")
        if "prompt_template" in options:
            inner = base.prompt_template or "{{prompt}}"
            wrapped = [template.replace("{{prompt}}", inner) for template in recipe.templates]
            template = choose("prompt_template", [base.prompt_template, *wrapped])
            values["prompt_template"] = f"{template or '{{prompt}}'}\n" if is_raw else template
        if "examples" in options and (count := trial.suggest_int("examples", 0, self._max_examples)):
            order = trial.suggest_categorical("order", range(_EXAMPLE_ORDERS))
            picked = self._pick_examples(count, order, values.get("prompt_template", base.prompt_template))
            values["examples"] = (*base.examples, *picked)
        has_labels = "labels" in options and _can_hold_to_labels(base.replace(**values), recipe)
        if has_labels:
            values |= {
                "labels": base.labels or recipe.labels,
                **({"thinking": "off"} if can_think(self._model, base) else {}),
            }
        elif "regex" in options and recipe.regex and trial.suggest_categorical("regex", (False, True)):
            values["regex"] = f"{regex_literal(values.get('reply_start', base.reply_start))} ?({recipe.regex})"
        if "json_schema" in options and recipe.schema and trial.suggest_categorical("json_schema", (False, True)):
            values["json_schema"] = json.dumps(recipe.schema, ensure_ascii=False)
        if self._longest_answer:
            values |= {} if recipe.schema or has_labels or base.labels else {"stop": ["\n"]}
            # A model that thinks keeps all its room.
            thinks = can_think(self._model, base) and not (is_raw or has_labels)
            values |= {} if thinks else {"max_new_tokens": 2 * self._longest_answer + _SPARE_TOKENS}
        changes = {key: value for key, value in read_options(self._fixed | values).items() if value != base.values[key]}
        changes |= penalties_off(self._model, base) if has_labels else {}
        title = variant.name if variant.settings or variant.preset else ""
        return self.fair(Variant(title, changes | dict(variant.settings), variant.preset))

    def _reply_to(self, case: Case) -> str:
        return example_reply(self.scoring, case) if self._experiment.aims_at_answers else ""

    def _pick_examples(self, count: int, order: int, template: str) -> list[dict[str, str]]:
        """Returns `count` few-shot examples, spread evenly over the expected answers. `order` seeds the shuffle."""
        generator, by_answer = random.Random(order), defaultdict(list)
        for case, reply in generator.sample(self._examples, len(self._examples)):
            by_answer[as_label(reply)].append((case, reply))
        interleaved = [example for row in itertools.zip_longest(*by_answer.values()) for example in row if example]
        # A template with columns is not applied to examples when the prompt is built, so it is filled in here.
        template = column_template(template)
        return [
            {"user": apply_prompt_template(case.messages[-1], template, case.text_in).text, "assistant": reply}
            for case, reply in generator.sample(interleaved[:count], count)
        ]


def can_think(model: ModelHandle, params: GeneratorParams) -> bool:
    return bool(model.chat_format(params).can_think or params.thinking) and params.thinking != "off"


def cut_after_label(model: ModelHandle, params: GeneratorParams, longest: int) -> dict[str, int]:
    """Returns the change that ends a reply once it is too long to be a label, of at most `longest` tokens."""
    is_cut = 0 < longest < params.max_new_tokens - _SPARE_TOKENS and not (params.labels or can_think(model, params))
    return {"max_new_tokens": longest + _SPARE_TOKENS} if is_cut else {}


def settings_to_train_for(params: GeneratorParams, recipe: Recipe, model: ModelHandle) -> GeneratorParams:
    """Makes settings greedy, and holds them to a task's labels or schema. Neither changes the prompt."""
    params = params.replace(do_sample=False)
    if _can_hold_to_labels(params, recipe):
        return params.replace(labels=params.labels or recipe.labels, **penalties_off(model, params))
    if recipe.schema and not (params.json_schema or params.regex or params.reply_start):
        return params.replace(json_schema=json.dumps(recipe.schema, ensure_ascii=False))
    return params


def penalties_off(model: ModelHandle, params: GeneratorParams) -> dict[str, Any]:
    """Returns the changes that turn off what would act on a label, and so prevent its export, such as a model's own."""
    values = model.folder.with_model_defaults(params).values
    return {name: OPTIONS[name].default for name in LABEL_PENALTIES if values[name] != OPTIONS[name].default}


def _can_hold_to_labels(params: GeneratorParams, recipe: Recipe) -> bool:
    """A user who has asked for a thought keeps it, and so gets a regex instead."""
    are_usable = 2 <= len(recipe.labels) <= MAX_LABELS and "\n" not in "".join(recipe.labels)
    return are_usable and params.thinking in ("", "off") and not conflict_in(params.replace(labels=recipe.labels))
