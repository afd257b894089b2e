"""Finds experiments in which nothing tells the model its labels or fields, and makes the settings that do."""

from dataclasses import replace

from engine.core.options.params import GeneratorParams
from engine.evaluation.checks.texts import mentions
from engine.evaluation.tasks.extraction import Extraction
from engine.evaluation.tasks.label import Label
from engine.experiments.design import Experiment, Variant
from engine.experiments.search_space import can_think, cut_after_label, outline_of_recipe, settings_to_train_for
from engine.handle import ModelHandle

TOLD_THE_TASK = "told the task"
# With any of these, the user has begun to tell the model what to do.
_INSTRUCTIONS = (
    *("system_prompt", "prompt_template", "examples", "example_pool", "reply_start"),
    *("labels", "regex", "json_schema", "chat_template"),
)
_PROMPTS_READ = 50


def is_task_untold(experiment: Experiment) -> bool:
    """Returns whether neither the starting settings nor the cases name the labels or fields that are scored."""
    task = experiment.task
    if not (isinstance(task, Label | Extraction) and experiment.aims_at_answers) or experiment.checks:
        return False
    recipe, cases = outline_of_recipe(experiment), task.cases[:_PROMPTS_READ]
    names = list(recipe.labels or recipe.schema["properties"])
    texts = ("\n".join(message.text for message in case.messages) for case in cases)
    do_cases_tell = 2 * sum(len(mentions(text, names)) >= min(2, len(names)) for text in texts) >= len(cases)
    return not (do_cases_tell or experiment.has_chats or any(experiment.base.values[name] for name in _INSTRUCTIONS))


def settings_that_tell(experiment: Experiment, model: ModelHandle) -> GeneratorParams:
    """Returns the starting settings with the task's first prompt, held to its labels or schema."""
    recipe = outline_of_recipe(experiment)
    told = settings_to_train_for(experiment.base, recipe, model).replace(prompt_template=recipe.templates[0])
    return told.replace(thinking="off") if told.labels and can_think(model, told) else told


def with_task_told(experiment: Experiment, model: ModelHandle) -> Experiment:
    """Adds a variant that tells the model its task, to a plain run in which nothing else does.

    The user's settings still run, since a model that was trained for the task needs no instruction.
    """
    if experiment.listed or experiment.axes or experiment.replies or not is_task_untold(experiment):
        return experiment
    base, labels = experiment.base, outline_of_recipe(experiment).labels
    own = cut_after_label(model, base, max((len(model.tokenizer.encode_text(one)) for one in labels), default=0))
    values = settings_that_tell(experiment, model).values
    told = {name: value for name, value in values.items() if value != base.values[name]}
    return replace(experiment, listed=(Variant("starting settings", own), Variant(TOLD_THE_TASK, told)))
