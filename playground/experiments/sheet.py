"""How the form's cases are scored: the role of each column of their file, the task, and the checks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from engine import EngineError, InputError
from engine.core.parsing.decoding import EncodingError
from engine.core.parsing.typed_values import listed
from engine.evaluation.cases.case import EXPECTED, Case, as_text
from engine.evaluation.cases.known_layouts import AFFIX_COLUMNS
from engine.evaluation.cases.limits import MAX_COLUMNS
from engine.evaluation.cases.pictures import picture_columns
from engine.evaluation.cases.reading import FIRST_ROWS, CaseSet, RowsError
from engine.evaluation.checks.check import KINDS, TASK_RULE, Check, make_check, takes_value
from engine.evaluation.scoring import ScoredCases, Scoring, UnclearAnswerError, choose_scoring
from engine.evaluation.tasks.registry import TASKS
from engine.experiments.design import template_columns
from playground.background.tasks import Task
from playground.config.open_in_config import own_params
from playground.experiments.cases import (
    ALERT_VIEW,
    ANSWERS,
    COLUMN,
    FILE,
    REPLIES,
    SEPARATOR,
    TASK,
    CaseForm,
    CaseSource,
)
from playground.experiments.items import TAB, add_item, field, items
from playground.experiments.variants import typed_axes, typed_variants
from playground.web.background_value import BackgroundValue
from playground.web.feature import Action, Feature, Value
from playground.web.session import Alert, Session, SessionState
from playground.web.templates import macros
from playground.wording.basics import count
from playground.wording.findings import describe_case, describe_rule

MORE_CHECKS = "more-checks"
_ROLE_FIELDS = {"prompt": COLUMN, "answer": ANSWERS, "reply": REPLIES}
_QUICK_SECONDS = 0.05
feature = Feature({"check": "", "check-against": f"{{{{{EXPECTED}}}}}", TASK: ""})
_html = macros("experiments/sheet.html")


@dataclass(frozen=True)
class ScoringChoices:
    """A snapshot of the form's cases, and of what the user has chosen about their scoring."""

    source: CaseSource
    answer: tuple[str, ...] | None
    replies: tuple[str, ...]
    task: str
    checks: tuple[Check, ...] = ()
    in_templates: tuple[str, ...] = ()

    def scored(self, more: Sequence[Case] = ()) -> ScoredCases:
        """Waits for the file, and completes the choices with proposals. Raises InputError if the user must choose."""
        try:
            return self.proposed(more)
        except UnclearAnswerError as error:
            raise InputError(f"{error.cause} Choose under Task.") from None

    def proposed(self, more: Sequence[Case] = ()) -> ScoredCases:
        cases = self.source.cases()
        if not cases:
            raise InputError("There are no cases. Give at least one prompt.")
        taken = (*self.in_templates, *self.replies)
        return choose_scoring((*cases, *more), self.answer, self.task, self.checks, taken)


class SheetForm(SessionState):
    """Keeps the latest proposal: how the cases will be scored, or the error that says why that is not settled."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._background = BackgroundValue[tuple[ScoredCases, Scoring]](self.host.runner)
        self.proposal: tuple[ScoredCases, Scoring] | None = None
        self.error: EngineError | None = None
        self.roles: dict[str, str] = {}  # By column of the file.
        self.rows: Sequence[Mapping[str, Any]] = ()

    @property
    def has_answers(self) -> bool:
        return bool(self.proposal and self.proposal[1].columns and self.proposal[1].task.cases)

    def choices(self, *, is_strict: bool = True) -> ScoringChoices:
        """Unless `is_strict`, a check or a variant that is still being typed is left out, and raises no error."""
        session = self.session
        answer = _names(session, ANSWERS) if ANSWERS in session.fields else None
        choices = ScoringChoices(session[CaseForm].source(), answer, _names(session, REPLIES), session.text(TASK))
        with suppress(*(() if is_strict else (InputError,))):
            shown = template_columns(own_params(session), typed_axes(session), typed_variants(session))
            choices = replace(choices, in_templates=tuple(shown))
        with suppress(*(() if is_strict else (InputError,))):
            choices = replace(choices, checks=_typed_checks(session))
        return choices

    def refresh(self) -> None:
        def propose(task: Task) -> tuple[ScoredCases, Scoring]:
            scored = choices.proposed()
            return scored, scored.scoring()

        try:
            choices = self.choices(is_strict=False)
            if proposal := self._background.get(choices, propose, _QUICK_SECONDS):
                self.proposal, self.error = proposal, None
        except EngineError as error:
            self.proposal, self.error = None, error
        self._read_roles()

    def _read_roles(self) -> None:
        session, reading = self.session, self.session[CaseForm].reading()
        cases, error = (reading.result, reading.task.error) if reading else (None, None)
        columns, named = list[str](), {role: _names(session, name) for role, name in _ROLE_FIELDS.items()}
        if cases:
            first = cases.cases[:FIRST_ROWS]
            self.rows = [{**case.columns, **_sent_cells(case.sent, case.prompt)} for case in first]
            columns = list(dict.fromkeys([*cases.columns, *(name for row in self.rows for name in row)]))
            named["prompt"] = tuple(name for layout in cases.layouts for name in layout)
            named["sent"] = _also_sent(cases)
        elif isinstance(error, RowsError):
            columns, self.rows = list(error.columns), [row.cells for row in error.first_rows]
        if self.proposal and ANSWERS not in session.fields:
            named["answer"] = self.proposal[0].cases[0].answer_columns
        roles = {name: role for role, names in reversed(named.items()) for name in names}
        self.roles = {name: roles.get(name, "") for name in columns[:MAX_COLUMNS]}


def _names(session: Session, name: str) -> tuple[str, ...]:
    return tuple(filter(None, session.text(name).split(SEPARATOR)))


def _sent_cells(cells: Mapping[str, Any], prompt: str) -> dict[str, Any]:
    """Returns the cells that are sent, with the last message in place of a whole chat."""
    return {name: prompt if isinstance(cell, list | dict) and len(cells) == 1 else cell for name, cell in cells.items()}


def _also_sent(cases: CaseSet) -> tuple[str, ...]:
    """Returns the columns of tools and pictures, and promptfoo's texts around a prompt."""
    first = cases.cases[:100]
    pictures = (name for case in first if case.has_pictures for name in picture_columns(case.columns))
    return (*filter(None, (case.tools_column for case in first)), *pictures, *AFFIX_COLUMNS)


def _check_fields(session: Session) -> list[tuple[str, str, str]]:
    """Returns each check's item id, and the fields of its kind and value. The first check cannot be removed."""
    more = [(item, field(item, "kind"), field(item, "value")) for item in items(session, MORE_CHECKS)]
    return [("", "check", "check-against"), *more]


def _typed_checks(session: Session) -> tuple[Check, ...]:
    checks = []
    for _, kind_field, value_field in _check_fields(session):
        kind = session.text(kind_field)
        value = str(session.fields.get(value_field, feature.defaults.get(value_field, "")))
        checks.append(make_check(kind or TASK_RULE, value if takes_value(kind) else None))
    return () if checks == [Check(TASK_RULE)] else tuple(checks)


@feature.watch(TAB)
def _refresh(session: Session) -> None:
    session[SheetForm].refresh()


feature.show(lambda session: {f"role-{at}": role for at, role in enumerate(session[SheetForm].roles.values())})


@feature.edit(*(f"role-{at}" for at in range(MAX_COLUMNS)))
def _choose_role(session: Session, name: str, value: Value) -> None:
    roles = session[SheetForm].roles
    if (at := int(name.removeprefix("role-"))) >= len(roles):
        return
    column, before = list(roles.items())[at]
    if before == "prompt" and list(roles.values()).count("prompt") == 1:
        session.alert = Alert("First choose another column as the prompt.", "warning")
        return
    roles[column] = str(value)
    for role in {before, str(value)} & _ROLE_FIELDS.keys():
        session.fields[_ROLE_FIELDS[role]] = SEPARATOR.join(name for name, own in roles.items() if own == role)


@feature.action("choose-answers")
def _choose_answers(session: Session, action: Action) -> None:
    session.fields[ANSWERS] = action.subject


@feature.action("add-check", place=ALERT_VIEW)
def _add_check(session: Session, action: Action) -> None:
    form = session[SheetForm]
    if not (session.text("check") or (form.proposal and form.proposal[1].checks)):
        session.fields |= {"check": "contains", "check-against": ""}
        return session.focus("#check-against")
    return session.focus(f"#{field(add_item(session, MORE_CHECKS, {'kind': 'not_contains'}), 'value')}")


@feature.view(FILE, TAB)
def _file(session: Session) -> str:
    if not (reading := session[CaseForm].reading()):
        return ""
    form, cases, error = session[SheetForm], reading.result, reading.task.error
    rows = [[as_text(row.get(name)) for name in form.roles] for row in form.rows]
    header = (cases.possible_header or reading.column) if cases and len(form.roles) == 1 else ""
    card = partial(_html.file, reading.file, form.roles, rows, header, reading.encoding)
    if error:
        return str(card(problem=str(error), readings=error.readings if isinstance(error, EncodingError) else ()))
    if not cases:
        return str(card("Reading…"))
    pictured = reading.with_pictures
    summary = f"{cases.source}: {count(len(cases.cases), 'case')}" + (
        f", {pictured:,} with pictures." if pictured else "."
    )
    is_composed = len(cases.layouts[0]) > 1 or len(cases.cases[0].messages) > 1 or cases.cases[0].follow_ups
    return str(card(summary, describe_case(cases.cases[0], 160) if is_composed else "", cases.notices))


@feature.view("check", TAB)
def _task(session: Session) -> str:
    form, checks = session[SheetForm], []
    scoring, unclear = form.proposal and form.proposal[1], form.error
    for item, kind_field, value_field in _check_fields(session):
        kind = session.text(kind_field)
        checks.append(
            (item, kind_field, value_field if takes_value(kind) else "", KINDS[kind].hint if kind in KINDS else "")
        )
    answers = [f"“{name}”" for name in scoring.task.answer_columns] if scoring else []
    rule = (f"The answers are in {listed(answers)}. " if answers else "") + (describe_rule(scoring) if scoring else "")
    proposed = scoring.task.name if scoring and not session.text(TASK) else ""
    question = (unclear.cause, unclear.candidates) if isinstance(unclear, UnclearAnswerError) else ("", ())
    return str(_html.task(TASKS, proposed, *question, KINDS, checks, rule, SEPARATOR))
