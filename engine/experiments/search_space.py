"""The settings that a search may try. What it makes up itself, it makes from cases that are not held out."""

from __future__ import annotations

import itertools
import random
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from engine.core.errors import InputError
from engine.core.options.framing import columns_in, fill
from engine.core.options.table import OPTIONS, find_option, read_options
from engine.experiments.checks import as_label
from engine.experiments.design import Experiment, Variant, labels_of
from engine.experiments.run import Split
from engine.shipping.genai import literal
from engine.text.framing import framed
from engine.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from optuna import Trial

# onnxruntime-genai can run all of these.
FOR_ANSWERS = ("prompt_template", "examples", "reply_start", "raw", "regex")
FOR_ENDINGS = ("temperature", "top_k", "top_p", "repetition_penalty", "no_repeat_ngram_size")
SEARCHABLE = (
    *FOR_ANSWERS,
    *(name for name, option in OPTIONS.items() if option.slider and option.group in ("Sampling", "Repetition")),
    *("typical_p", "top_n_sigma", "xtc_probability", "do_sample", "num_beams", "length_penalty"),
)
# Narrower than the sliders, whose ends give nonsense.
_RANGES = {
    "temperature": (0.1, 1.3, 0.05),
    "top_k": (5, 100, 5),
    "top_p": (0.5, 1, 0.05),
    "min_p": (0, 0.3, 0.02),
    "repetition_penalty": (1, 1.4, 0.02),
    "no_repeat_ngram_size": (0, 12, 3),
    "presence_penalty": (0, 1.5, 0.1),
    "frequency_penalty": (0, 1.5, 0.1),
    "num_beams": (1, 4, 1),
}
_ORDERS_OF_EXAMPLES = 3
_SPARE_TOKENS = 4


def read_searchable(name: object) -> str:
    if (found := find_option(name).name) not in SEARCHABLE:
        raise InputError(f"A search cannot make up values for {found}. List some under vary.")
    return found


def searched_options(experiment: Experiment) -> tuple[str, ...]:
    """Those for which the search makes up values. With none named, and nothing to vary, they follow from its aim."""
    assert experiment.optimize
    usual = () if experiment.axes or experiment.listed else FOR_ANSWERS if experiment.has_expected else FOR_ENDINGS
    varied = {axis.setting for axis in experiment.axes}
    return tuple(name for name in experiment.optimize.options or usual if name not in varied)


class SearchSpace:
    def __init__(self, experiment: Experiment, split: Split, tokenizer: Tokenizer) -> None:
        assert experiment.optimize
        self._experiment, self._options = experiment, searched_options(experiment)
        seen = [experiment.cases[number] for number in (*split.scored, *split.examples)]
        lent = (experiment.cases[number] for number in split.examples)
        self._examples = [case for case in lent if case.expected and not case.messages[-1].pictures]
        self._most_examples = min(experiment.optimize.examples, len(self._examples))
        self._labels = labels_of(seen)
        self._fixed: dict[str, Any] = {}
        if experiment.has_expected and set(self._options) & set(FOR_ANSWERS):
            self._fixed = {} if set(self._options) - set(FOR_ANSWERS) else {"do_sample": False}
            answers = [case.expected.strip() for case in seen]
            if experiment.check and experiment.check.kind == "equals" and "\n" not in "".join(answers):
                longest = max(len(tokenizer.encode_text(answer)) for answer in answers)
                self._fixed |= {"max_new_tokens": 2 * longest + _SPARE_TOKENS, "stop": ["\n"]}

    def first_guesses(self) -> list[dict[str, Any]]:
        """What most often helps a small model: a clear task, all examples, a given start and only labels to pick."""
        guess = {"prompt_template": 1, "examples": self._most_examples, "order": 0, "reply_start": 1, "regex": True}
        return [guess | {"raw": raw} for raw in (False, True)] if set(FOR_ANSWERS) <= set(self._options) else []

    def suggest(self, trial: Trial, name: str) -> Variant:
        experiment, options = self._experiment, self._options

        def choose(setting: str, choices: list[Any]) -> Any:
            return choices[trial.suggest_categorical(setting, range(len(choices)))]

        listed = choose("variant", list(experiment.listed)) if experiment.listed else Variant("")
        given = experiment.combined(listed, [choose(axis.setting, list(axis.values)) for axis in experiment.axes])
        base, made = experiment.params(given), dict[str, Any]()
        for option in (OPTIONS[name] for name in options):
            if option.slider:
                low, high, step = _RANGES.get(option.name, option.slider)
                made[option.name] = round(low + step * trial.suggest_int(option.name, 0, round((high - low) / step)), 4)
            elif isinstance(option.default, bool):
                made[option.name] = trial.suggest_categorical(option.name, (False, True))
        is_raw = made.get("raw", base.raw)
        if "reply_start" in options:
            starts = [base.reply_start, *["Category:"] * bool(self._labels), "Answer:", "The answer is"]
            made["reply_start"] = choose("reply_start", starts) or "Answer:" * is_raw
        if "prompt_template" in options:
            template = choose("prompt_template", self._templates(base.prompt_template))
            made["prompt_template"] = f"{template or '{{prompt}}'}\n" if is_raw else template
        if "examples" in options and (count := trial.suggest_int("examples", 0, self._most_examples)):
            order = trial.suggest_categorical("order", range(_ORDERS_OF_EXAMPLES))
            made["examples"] = (
                *base.examples,
                *self._pairs(count, order, made.get("prompt_template", base.prompt_template)),
            )
        if "regex" in options and self._labels and trial.suggest_categorical("regex", (False, True)):
            spellings = dict.fromkeys(one for label in self._labels for one in (label, label[0].upper() + label[1:]))
            start = literal(made.get("reply_start", base.reply_start))
            made["regex"] = f"{start} ?({'|'.join(map(literal, spellings))})"
        changes = {key: value for key, value in read_options(self._fixed | made).items() if value != base.values[key]}
        title = f"{name}: {given.name}" if given.settings or given.preset else name
        return Variant(title, changes | dict(given.settings), given.preset)

    def _templates(self, own: str) -> list[str]:
        """Each holds the user's own."""
        if labels := self._labels:
            either = f"{', '.join(labels[:-1])} or {labels[-1]}"
            made = [
                f"Classify this text as {either}.\n\nText: {{{{prompt}}}}",
                f"{{{{prompt}}}}\n\nAnswer with one of: {', '.join(labels)}.",
                f"Text: {{{{prompt}}}}\nIs this about {either}?",
                "Text: {{prompt}}",
            ]
        else:
            made = ["{{prompt}}\n\nReply with the answer only.", "Question: {{prompt}}"]
        return [own, *(fill(template, lambda name: own or "{{prompt}}") for template in made)]

    def _pairs(self, count: int, order: int, template: str) -> list[dict[str, str]]:
        """As evenly over the answers as can be."""
        chance, by_answer = random.Random(order), defaultdict(list)
        for case in chance.sample(self._examples, len(self._examples)):
            by_answer[as_label(case.expected)].append(case)
        in_turn = [case for row in itertools.zip_longest(*by_answer.values()) for case in row if case]
        # A template with columns is not applied to examples, so they hold it filled in.
        filled = template if columns_in(template) else ""
        return [
            {"user": framed(case.messages[-1], filled, case.text_in).text, "assistant": case.expected.strip()}
            for case in chance.sample(in_turn[:count], count)
        ]
