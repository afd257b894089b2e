"""Decides how an experiment's cases are scored, and judges replies that way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from engine.core.errors import InputError
from engine.core.parsing.typed_values import listed, quote, suggest
from engine.evaluation.cases.case import EXPECTED, Case
from engine.evaluation.cases.columns import owner_layout, propose_answers
from engine.evaluation.cases.reading import refuse_formula_errors
from engine.evaluation.cases.table import column_key, find_column
from engine.evaluation.checks.check import TASK_RULE, Check
from engine.evaluation.checks.numbers import refuse_unclear_numbers
from engine.evaluation.checks.promptfoo import describe_assertions
from engine.evaluation.checks.verdict import Attempt, Test, Verdict
from engine.evaluation.tasks.base import BaseTask
from engine.evaluation.tasks.extraction import Extraction
from engine.evaluation.tasks.free_text import FreeText
from engine.evaluation.tasks.label import Label
from engine.evaluation.tasks.number import Number
from engine.evaluation.tasks.registry import find_task, proposed_task
from engine.evaluation.tasks.tool_call import ToolCalling

# The column that one of these checks uses has the right answers, unless the model is shown it.
_SEEK_AN_ANSWER = ("equals", "contains", "number", "json_fields")
_TASK_OF_CHECK = {"json_fields": Extraction, "number": Number}


class UnclearAnswerError(InputError):
    """Some of the `candidates` may be the columns with the right answers, and the user must say which."""

    def __init__(self, candidates: Sequence[str]) -> None:
        names = [quote(name) for name in candidates]
        which = f"which of the columns {listed(names)} have" if len(names) > 1 else f"whether the column {names[0]} has"
        self.cause, self.candidates = f"It is unclear {which} the right answers.", tuple(candidates)
        super().__init__(
            f"{self.cause} Name the answer columns with `answer`, or write `answer: []` if there are none."
        )


@dataclass(frozen=True)
class Scoring:
    """A task, and the checks that a reply must all pass. Without checks, the task's own rule is the only one."""

    task: BaseTask
    own_checks: tuple[Check, ...] = ()

    @cached_property
    def checks(self) -> tuple[Check, ...]:
        """The checks in effect. There are none if nothing can judge the replies."""
        has_rule = self.task.cases and (not isinstance(self.task, FreeText) or self.task.has_exact_answers)
        checks = self.own_checks or ((Check(TASK_RULE),) if has_rule else ())
        return tuple(check for check in checks if check.kind != TASK_RULE or self.task.cases)

    @property
    def columns(self) -> list[str]:
        """The names of the columns that replies are compared with."""
        own = (check.columns if check.kind != TASK_RULE else [EXPECTED] for check in self.checks)
        return list(dict.fromkeys(name for names in own for name in names))

    @property
    def rule(self) -> str:
        """Says what a right reply does, as in "says the expected answer, and has at most 50 words"."""
        return ", and ".join(self.task.rule if check.kind == TASK_RULE else check.rule for check in self.checks)

    def why_unscorable(self, case: Case) -> str:
        """Returns why replies to this case cannot be judged, or "" if they can."""
        try:
            for check in self.checks:
                self._test_for(check, case)
        except InputError as error:
            return str(error)
        return "" if self.checks else "There is no answer or check."

    def shown_answer(self, case: Case) -> str:
        if case.has_answer and any(check.kind == "promptfoo" for check in self.checks):
            return describe_assertions(case.answer)
        try:
            return self.task.shown(case) if case.has_answer else ""
        except InputError:
            return case.expected

    def judge(self, case: Case, reply: Attempt, start_length: int = 0) -> Verdict:
        """Judges a reply whose first `start_length` characters are its reply_start. Raises InputError if it cannot."""
        verdicts = [self._judge_by(check, case, reply, start_length) for check in self.checks]
        reasons = dict.fromkeys(one.reason for one in verdicts if not one.passed)
        return Verdict(not reasons, " ".join(reasons), tuple(part for one in verdicts for part in one.parts))

    def _judge_by(self, check: Check, case: Case, whole: Attempt, start_length: int) -> Verdict:
        """A reply may pass with or without its start, but a match in the start alone does not count."""
        test, own = self._test_for(check, case), whole._replace(text=whole.text[start_length:])
        answers = map(column_key, (EXPECTED, *case.answer_names))
        seeks_label = check.kind in ("contains", "regex") and {*answers} & {*map(column_key, check.columns)}
        if seeks_label and isinstance(self.task, Label) and (reason := self.task.several_labels(own)):
            return Verdict(False, reason)
        verdict = test(own)
        if verdict.passed or not start_length or check.kind in ("contains", "not_contains"):
            return verdict
        with_start = test(whole)
        is_better = with_start.passed or any(part.is_right for part in with_start.parts)
        return with_start if is_better and not test(Attempt(whole.text[:start_length])).passed else verdict

    def _test_for(self, check: Check, case: Case) -> Test:
        if check.kind != TASK_RULE:
            return check.test_for(case)
        if not case.has_answer:
            remedy = " Where no tool fits, write none." if isinstance(self.task, ToolCalling) else ""
            raise InputError(f"The answer is empty, in {listed(case.answer_columns or [EXPECTED])}.{remedy}")
        return self.task.test_for(case)


@dataclass(frozen=True)
class ScoredCases:
    """Cases that know their answer columns, with the name of their task and their checks."""

    cases: tuple[Case, ...]
    task: str
    checks: tuple[Check, ...]

    def scoring(self) -> Scoring:
        return Scoring(find_task(self.task)(self.cases, self.checks), self.checks)


def choose_scoring(
    cases: Sequence[Case],
    answer: Sequence[str] | None = None,
    task: str = "",
    checks: Sequence[Check] = (),
    taken: Collection[str] = (),
) -> ScoredCases:
    """Completes the user's choices with proposals. Raises UnclearAnswerError rather than leave answers unused.

    `taken` has the columns that are known to be no answers, such as those that a prompt template shows the model.
    """
    columns = list(dict.fromkeys(name for case in cases for name in case.columns))
    if answer is None:
        sought = (name for check in checks if check.kind in _SEEK_AN_ANSWER for name in check.columns)
        in_checks = [find_column(name, columns) for name in sought if name != EXPECTED and not find_column(name, taken)]
        are_fields = any(check.kind == "json_fields" for check in checks)
        answer, candidates = propose_answers(cases, taken)
        if (own := list(dict.fromkeys(filter(None, in_checks)))) and (are_fields or (len(own) == 1 and not answer)):
            answer = own
        elif candidates and (any(map(_needs_answer, checks)) if checks else task != FreeText.name):
            raise UnclearAnswerError(candidates)
    names = tuple(_answer_column(name, columns) for name in answer)
    answered = tuple(replace(case, answer_columns=names) for case in cases)
    for number, case in enumerate(answered, 1):
        try:
            refuse_formula_errors({name: case.columns[name] for name in case.answer_names})
        except InputError as error:
            raise InputError(f"Case {number}: {error}") from None
    owner, its_answers = owner_layout(cases) or (None, ())
    if owner and its_answers == names and not checks and task in ("", owner.task):
        task, checks = task or owner.task, [Check(owner.check, f"{{{{{EXPECTED}}}}}")] if owner.check else []
    has_answers = any(case.has_answer for case in answered)
    implying = (one for one in checks if one.kind in _TASK_OF_CHECK and one.columns and has_answers)
    implied = next((_TASK_OF_CHECK[one.kind].name for one in implying), "")
    kind = find_task(task or implied) if task or implied else type(proposed_task(answered))
    if kind is not FreeText and not has_answers:
        raise InputError(
            f"The task {kind.name} needs the right answers. Choose their column (`answer` in a sweep file)."
        )
    if len(names) > 1 and not checks and kind in (Label, Number, FreeText):
        raise InputError(f"The task {kind.name} takes one answer column, not {listed(names)}. Choose one.")
    for name in names if kind in (Number, Extraction) else ():
        refuse_unclear_numbers([case.columns.get(name) for case in cases], name)
    return ScoredCases(answered, kind.name, tuple(checks))


def _needs_answer(check: Check) -> bool:
    return check.kind == TASK_RULE or EXPECTED in check.columns


def _answer_column(name: str, columns: Sequence[str]) -> str:
    if (found := find_column(name, columns)) is None and column_key(name) != EXPECTED:
        others = (
            f"Beside the prompt, the cases have {listed(columns, 20)}." if columns else "The cases have only prompts."
        )
        raise InputError(f"There is no column {quote(name)} for the answers.{suggest(name, columns)} {others}")
    return found or name
