"""Defines the settings that a search may try. Labels and examples come only from cases that are not held out."""

import itertools
import random
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from engine.core.options.framing import columns_in, fill_placeholders
from engine.core.options.table import OPTIONS, read_options
from engine.experiments.checks import as_label
from engine.experiments.design import Experiment, Variant, labels_of
from engine.experiments.run import CaseSplit
from engine.shipping.genai import regex_literal
from engine.text.framing import apply_prompt_template
from engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from optuna import Trial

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
    usual = DEFAULT_FOR_ANSWERS if experiment.has_expected else DEFAULT_FOR_ENDINGS
    defaults = () if experiment.axes or experiment.listed else usual
    varied = {axis.setting for axis in experiment.axes}
    return tuple(name for name in experiment.optimize.options or defaults if name not in varied)


class SearchSpace:
    """Turns Optuna's suggestions into variants of one experiment."""

    def __init__(self, experiment: Experiment, split: CaseSplit, tokenizer: Tokenizer) -> None:
        assert experiment.optimize
        self._experiment, self._options = experiment, searched_options(experiment)
        seen = [experiment.cases[number] for number in (*split.scored, *split.examples)]
        example_cases = (experiment.cases[number] for number in split.examples)
        self._examples = [case for case in example_cases if case.expected and not case.messages[-1].pictures]
        self._max_examples = min(experiment.optimize.examples, len(self._examples))
        self._labels = labels_of(seen)
        self._fixed: dict[str, Any] = {}
        if experiment.has_expected and set(self._options) & set(DEFAULT_FOR_ANSWERS):
            self._fixed = {} if set(self._options) - set(DEFAULT_FOR_ANSWERS) else {"do_sample": False}
            answers = [case.expected.strip() for case in seen]
            if experiment.check and experiment.check.kind == "equals" and "\n" not in "".join(answers):
                longest = max(len(tokenizer.encode_text(answer)) for answer in answers)
                self._fixed |= {"max_new_tokens": 2 * longest + _SPARE_TOKENS, "stop": ["\n"]}

    def initial_trials(self) -> list[dict[str, Any]]:
        """Returns two promising Optuna trials to run first, or [] unless all DEFAULT_FOR_ANSWERS options are tuned."""
        # A clear task, all examples, a reply start and a regex of the labels most often help a small model.
        trial = {"prompt_template": 1, "examples": self._max_examples, "order": 0, "reply_start": 1, "regex": True}
        return [trial | {"raw": raw} for raw in (False, True)] if set(DEFAULT_FOR_ANSWERS) <= set(self._options) else []

    def suggest(self, trial: "Trial", name: str) -> Variant:
        """Returns the settings that Optuna suggests. Reordering the calls to `trial` would break saved searches."""
        experiment, options = self._experiment, self._options

        def choose(setting: str, choices: list[Any]) -> Any:
            return choices[trial.suggest_categorical(setting, range(len(choices)))]

        listed = choose("variant", list(experiment.listed)) if experiment.listed else Variant("")
        variant = experiment.with_values(listed, [choose(axis.setting, list(axis.values)) for axis in experiment.axes])
        base, values = experiment.params(variant), dict[str, Any]()
        for option in (OPTIONS[name] for name in options):
            if option.slider:
                low, high, step = _SEARCH_RULES[option.name].range or option.slider
                steps = trial.suggest_int(option.name, 0, round((high - low) / step))
                values[option.name] = round(low + step * steps, 4)
            elif isinstance(option.default, bool):
                values[option.name] = trial.suggest_categorical(option.name, (False, True))
        is_raw = values.get("raw", base.raw)
        if "reply_start" in options:
            label_starts = ["Category:"] if self._labels else []
            start = choose("reply_start", [base.reply_start, *label_starts, "Answer:", "The answer is"])
            values["reply_start"] = start or ("Answer:" if is_raw else "")
        if "prompt_template" in options:
            template = choose("prompt_template", self._templates(base.prompt_template))
            values["prompt_template"] = f"{template or '{{prompt}}'}\n" if is_raw else template
        if "examples" in options and (count := trial.suggest_int("examples", 0, self._max_examples)):
            order = trial.suggest_categorical("order", range(_EXAMPLE_ORDERS))
            picked = self._pick_examples(count, order, values.get("prompt_template", base.prompt_template))
            values["examples"] = (*base.examples, *picked)
        if "regex" in options and self._labels and trial.suggest_categorical("regex", (False, True)):
            spellings = dict.fromkeys(text for label in self._labels for text in (label, label[0].upper() + label[1:]))
            start = regex_literal(values.get("reply_start", base.reply_start))
            values["regex"] = f"{start} ?({'|'.join(map(regex_literal, spellings))})"
        changes = {key: value for key, value in read_options(self._fixed | values).items() if value != base.values[key]}
        title = f"{name}: {variant.name}" if variant.settings or variant.preset else name
        return Variant(title, changes | dict(variant.settings), variant.preset)

    def _templates(self, user_template: str) -> list[str]:
        """Returns the prompt templates that a search may try: `user_template`, and built-in templates that wrap it."""
        if labels := self._labels:
            alternatives = f"{', '.join(labels[:-1])} or {labels[-1]}"
            templates = [
                f"Classify this text as {alternatives}.\n\nText: {{{{prompt}}}}",
                f"{{{{prompt}}}}\n\nAnswer with one of: {', '.join(labels)}.",
                f"Text: {{{{prompt}}}}\nIs this about {alternatives}?",
                "Text: {{prompt}}",
            ]
        else:
            templates = ["{{prompt}}\n\nReply with the answer only.", "Question: {{prompt}}"]
        inner = user_template or "{{prompt}}"
        return [user_template, *(fill_placeholders(template, lambda name: inner) for template in templates)]

    def _pick_examples(self, count: int, order: int, template: str) -> list[dict[str, str]]:
        """Returns `count` few-shot examples, spread evenly over the expected answers. `order` seeds the shuffle."""
        generator, by_answer = random.Random(order), defaultdict(list)
        for case in generator.sample(self._examples, len(self._examples)):
            by_answer[as_label(case.expected)].append(case)
        interleaved = [case for row in itertools.zip_longest(*by_answer.values()) for case in row if case]
        # A template with columns is not applied to examples when the prompt is built, so it is filled in here.
        column_template = template if columns_in(template) else ""
        return [
            {
                "user": apply_prompt_template(case.messages[-1], column_template, case.text_in).text,
                "assistant": case.expected.strip(),
            }
            for case in generator.sample(interleaved[:count], count)
        ]
