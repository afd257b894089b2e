"""Lists the tasks, and proposes one for some cases."""

from collections.abc import Sequence

from engine.core.errors import InputError
from engine.core.parsing.typed_values import normalise_name, quote
from engine.evaluation.cases.case import Case
from engine.evaluation.tasks.base import BaseTask
from engine.evaluation.tasks.choice import MultipleChoice
from engine.evaluation.tasks.extraction import Extraction
from engine.evaluation.tasks.free_text import FreeText
from engine.evaluation.tasks.label import Label
from engine.evaluation.tasks.number import Number
from engine.evaluation.tasks.tool_call import ToolCalling

TASKS = {task.name: task for task in (Label, Extraction, Number, MultipleChoice, ToolCalling, FreeText)}
# The first of these that suits the answers is proposed, and free text if none does.
_MOST_PARTICULAR_FIRST = (ToolCalling, Extraction, MultipleChoice, Number, Label)


def find_task(name: object) -> type[BaseTask]:
    """Returns the task with this name, in any spelling, or with this word in its name, such as `fields` or `tool`."""
    for title, task in TASKS.items():
        if normalise_name(name) in (normalise_name(title), *(word for word in title.split() if word != "a")):
            return task
    raise InputError(f"There is no task {quote(name)}. Use one of {', '.join(TASKS)}.")


def proposed_task(cases: Sequence[Case]) -> BaseTask:
    tasks = (kind(cases) for kind in _MOST_PARTICULAR_FIRST)
    return next((task for task in tasks if task.cases and task.suits()), FreeText(cases))
