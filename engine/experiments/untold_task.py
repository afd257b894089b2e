"""Adds a variant that tells the model its task, to a plain run in which nothing else does."""

from dataclasses import replace

from engine.evaluation.checks.texts import mentions
from engine.evaluation.tasks.extraction import Extraction
from engine.evaluation.tasks.label import Label
from engine.experiments.design import Experiment, Variant
from engine.experiments.search_space import outline_of_recipe, settings_to_train_for
from engine.handle import ModelHandle

TOLD_THE_TASK = "told the task"
# With any of these, the user has begun to tell the model what to do.
_INSTRUCTIONS = (
    *("system_prompt", "prompt_template", "examples", "example_pool", "reply_start"),
    *("labels", "regex", "json_schema", "chat_template"),
)
_PROMPTS_READ, _SPARE_TOKENS = 50, 4


def with_task_told(experiment: Experiment, model: ModelHandle) -> Experiment:
    """Returns the experiment itself, unless the model could not know the labels or fields that it is scored on.

    The user's settings still run, since a model that was trained for the task needs no instruction.
    """
    base, task = experiment.base, experiment.task
    is_plain = not (experiment.listed or experiment.axes or experiment.checks or experiment.replies)
    if not (is_plain and isinstance(task, Label | Extraction) and experiment.aims_at_answers):
        return experiment
    recipe, cases = outline_of_recipe(experiment), task.cases[:_PROMPTS_READ]
    names = list(recipe.labels or recipe.schema["properties"])
    texts = ("\n".join(message.text for message in case.messages) for case in cases)
    do_cases_tell = 2 * sum(len(mentions(text, names)) >= min(2, len(names)) for text in texts) >= len(cases)
    if do_cases_tell or experiment.has_chats or any(base.values[name] for name in _INSTRUCTIONS):
        return experiment
    held = settings_to_train_for(base, recipe, model).replace(prompt_template=recipe.templates[0])
    own, thinks = {}, model.chat_format(base).can_think or base.thinking
    if recipe.labels and thinks and held.labels:
        held = held.replace(thinking="off")
    elif recipe.labels and not thinks:
        # A longer reply is wrong however it goes on.
        longest = max(len(model.tokenizer.encode_text(label)) for label in recipe.labels)
        own = {"max_new_tokens": min(base.max_new_tokens, 2 * longest + _SPARE_TOKENS)}
    told = {name: value for name, value in held.values.items() if value != base.values[name]}
    return replace(experiment, listed=(Variant("starting settings", own), Variant(TOLD_THE_TASK, told)))
