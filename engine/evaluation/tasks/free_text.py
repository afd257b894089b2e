"""The task of writing text, for which there may be no single right answer."""

from functools import cached_property

from engine.core.errors import InputError
from engine.evaluation.cases.case import EXPECTED, Case
from engine.evaluation.cases.table import column_key
from engine.evaluation.checks.texts import equals
from engine.evaluation.checks.verdict import Test
from engine.evaluation.tasks.base import BaseTask, Recipe

_LONGEST_SHORT_ANSWER_WORDS = 5


class FreeText(BaseTask):
    name = "free text"
    rule = "equals the expected answer, ignoring letter case, outer spaces and final punctuation"

    @cached_property
    def has_exact_answers(self) -> bool:
        return sum(map(_is_exact, self.cases)) > len(self.cases) / 2

    def test_for(self, case: Case) -> Test:
        if not _is_exact(case):
            raise InputError(
                "The answer is too long for a reply to equal it. Add a check, or rate the replies yourself."
            )
        return equals(case.answer)

    def recipe(self) -> Recipe:
        if not self.has_exact_answers:
            return Recipe(["{{prompt}}\n\nReply briefly.", "{{prompt}}\n\nReply without any introduction."])
        templates = ["{{prompt}}\n\nReply with the answer only.", "Question: {{prompt}}"]
        return Recipe(templates, ["Answer:", "The answer is"], is_short=True)


def _is_exact(case: Case) -> bool:
    """Returns whether a reply can be expected to equal the answer. A long answer is only a model of a good reply."""
    is_short = len(case.expected.split()) <= _LONGEST_SHORT_ANSWER_WORDS
    return is_short or column_key(case.answer_names[0]) == EXPECTED
