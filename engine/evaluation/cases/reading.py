"""Reads cases from a file or a list, and records which columns were used and which rows were skipped."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import InputError, Interrupted
from engine.core.notices import Code, Notice
from engine.core.parsing.typed_values import listed, quote, suggest
from engine.core.storage import user_path
from engine.evaluation.cases import bfcl
from engine.evaluation.cases.case import EXPECTED, Case
from engine.evaluation.cases.columns import propose_prompt
from engine.evaluation.cases.files import read_rows, trimmed
from engine.evaluation.cases.json_rows import cells_of
from engine.evaluation.cases.known_layouts import CHAT_COLUMNS, KNOWN_COLUMNS
from engine.evaluation.cases.layouts import RowLayout, chosen_layout, find_layout, flattened, make_case
from engine.evaluation.cases.limits import MAX_MESSAGES, require_at_most, require_few_cases
from engine.evaluation.cases.pictures import FindPicture, PictureError, PictureLoader, existing_picture, no_pictures
from engine.evaluation.cases.table import TableRow, column_key, find_column, note_rows

FIRST_ROWS = 3
_NO_PROMPT = Notice(Code.ROW_SKIPPED, "there is no prompt, only an id, so the row is left out")
_FORMULA_ERRORS = ("#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!", "#ERROR!")


class RowsError(InputError):
    """The rows were read, but cannot be used. Choosing other `columns` for the prompt may help."""

    def __init__(self, message: str, rows: Sequence[TableRow]) -> None:
        super().__init__(message)
        self.columns, self.first_rows = _columns_of(rows), rows[:FIRST_ROWS]


class RowFileError(RowsError):
    """A file that the rows need, such as a picture, is missing or cannot be read."""


class UnclearColumnError(RowsError):
    """Raised when the prompt column cannot be identified, so that the user must pick one of `columns`."""

    def __init__(self, cause: str, rows: Sequence[TableRow]) -> None:
        self.cause = cause
        super().__init__(
            f"{cause} The columns are {listed([quote(name) for name in _columns_of(rows)], 20)}. "
            "Choose one as the prompt (`column` in a sweep file), or rename it to prompt.",
            rows,
        )


@dataclass(frozen=True)
class CaseSet:
    source: str
    cases: tuple[Case, ...]
    columns: tuple[str, ...]
    layouts: tuple[tuple[str, ...], ...]  # Each combination of columns that is sent to the model.
    notices: tuple[Notice, ...]
    possible_header: str  # The first prompt of a file with one column, if it may be that column's heading.


def read_cases(
    path: Path,
    column: str | Sequence[str] = (),
    find: FindPicture | None = None,
    *,
    encoding: str = "",
    is_cancelled: Callable[[], bool] = lambda: False,
) -> CaseSet:
    """Reads a file's test cases, with prompts from the named columns, or else from those that clearly have them.

    `find` locates the files that the rows name, by default in the same folder. Raises InputError unless every row can
    be used or is blank, and Interrupted as soon as `is_cancelled`.
    """
    chosen, notices = _names(column), list[Notice]()
    find = find or (lambda name: existing_picture(name, path.parent / user_path(name)))
    rows = _flat(
        read_rows(path, [*map(column_key, chosen), *KNOWN_COLUMNS], notices, encoding, is_cancelled), path.name
    )
    if not chosen and (proposed := _proposed_prompt(rows)):
        # The rows are read again, since they are checked more strictly under a known header.
        return read_cases(path, proposed, find, encoding=encoding, is_cancelled=is_cancelled)

    def read_answers() -> list[TableRow]:
        try:
            return read_rows(find(f"{bfcl.ANSWER_FOLDER}/{path.name}"), ["id"], [], is_cancelled=is_cancelled)
        except PictureError:
            raise RowFileError(
                f"The answers to {path.name} are in the file of that name in BFCL's folder {bfcl.ANSWER_FOLDER}. "
                "Keep that folder beside it or, on the page, upload that file too.",
                rows,
            ) from None

    if bfcl.is_bfcl(rows):
        rows = bfcl.completed(rows, read_answers, path.name)
    return _CaseMaker(rows, path.name, chosen, PictureLoader(find), is_cancelled).case_set(notices)


def listed_cases(
    items: Iterable[Any],
    source: str,
    column: str | Sequence[str] = (),
    find: FindPicture = no_pictures,
    *,
    is_saved: bool = False,
) -> CaseSet:
    """Returns the cases in a list, whose items are prompts or records like those of a JSON file.

    A list that `is_saved` by the app has run already, so its totals are not limited, and no picture is added to it.
    """
    records = (trimmed(item) if isinstance(item, str) else item for item in items)
    rows = [TableRow(f"item {number}", cells_of(record)) for number, record in enumerate(records, 1)]
    if not is_saved:
        require_few_cases(len(rows), source)
        rows = _flat(rows, source)
    chosen = _names(column or _proposed_prompt(rows))
    return _CaseMaker(rows, source, chosen, PictureLoader(find), is_saved=is_saved).case_set([])


@dataclass
class _CaseMaker:
    """Turns the rows of one file or list into cases."""

    rows: Sequence[TableRow]
    source: str
    asked_for: Sequence[str]
    pictures: PictureLoader
    is_cancelled: Callable[[], bool] = lambda: False
    is_saved: bool = False

    def __post_init__(self) -> None:
        self.columns, names = _columns_of(self.rows), []
        for wanted in self.asked_for if self.rows else ():
            if (name := find_column(wanted, self.columns)) is None:
                hint = suggest(wanted, self.columns)
                raise UnclearColumnError(f"{self.source} has no column {quote(wanted)}.{hint}", self.rows)
            names.append(name)
        self.chosen = chosen_layout(list(dict.fromkeys(names))) if names else None

    def case_set(self, notices: list[Notice]) -> CaseSet:
        made, noted, messages = list[tuple[TableRow, RowLayout, Case]](), dict[Notice, list[str]](), 0
        for row in self.rows:
            found: list[Notice] = []
            with self._naming(row):
                layout = self.chosen or find_layout(row.cells)
                if (case := self._case_without_pictures(row, layout, found)) and layout:
                    made.append((row, layout, case))
                    messages += len(case.messages) + len(case.follow_ups)
            for notice in dict.fromkeys(found):
                noted.setdefault(notice, []).append(row.location)
            if not self.is_saved:
                self.pictures.require_within_limits(self.source)
                require_at_most(messages, MAX_MESSAGES, self.source, "messages")
        if not made:
            message = f"{self.source} contains no prompts. Put a prompt on each line or row."
            raise UnclearColumnError(message, self.rows) if len(self.columns) > 1 else InputError(message)
        for notice, locations in noted.items():
            note_rows(notices, notice.code, self.source, locations, notice.text)
        cases = tuple(self._with_pictures(*one) for one in made)
        layouts = tuple(dict.fromkeys(layout.used for _, layout, _ in made))
        header = cases[0].prompt if self.rows[0].may_be_header else ""
        return CaseSet(self.source, cases, self.columns, layouts, tuple(dict.fromkeys(notices)), header)

    def _case_without_pictures(self, row: TableRow, layout: RowLayout | None, notices: list[Notice]) -> Case | None:
        """Returns a row's case with placeholders for its pictures, or None if skipping the row loses nothing."""
        if layout and layout.main in row.cells:
            case = make_case(row.cells, layout, notices, self.pictures.measure, is_saved=self.is_saved)
            if case and not self.is_saved:
                refuse_formula_errors({**case.sent, EXPECTED: case.cell(EXPECTED)})
            if case:
                return case
        filled = [name for name, cell in row.cells.items() if cell not in (None, [], {}) and str(cell).strip()]
        if not filled or self.is_saved:
            return None
        if not (layout := layout or find_layout(dict.fromkeys(self.columns))):
            raise UnclearColumnError(
                f"{self.source}, {row.location}: no column is recognised as the prompt.", self.rows
            )
        is_numbered = filled == [self.columns[0]] and str(row.cells[filled[0]]).strip().isdecimal()
        if filled != [find_column("id", filled)] and (not is_numbered or column_key(filled[0]) == EXPECTED):
            remedy = "Write one, delete the row, or choose another prompt column."
            raise InputError(f"there is no prompt in {quote(layout.main)}. {remedy}")
        notices.append(_NO_PROMPT)
        return None

    def _with_pictures(self, row: TableRow, layout: RowLayout, case: Case) -> Case:
        if not case.has_pictures:
            return case
        with self._naming(row):
            return make_case(row.cells, layout, [], self.pictures.load, is_saved=self.is_saved) or case

    @contextmanager
    def _naming(self, row: TableRow) -> Iterator[None]:
        """Names the row in any error of the block, which does not start if the reading is cancelled."""
        if self.is_cancelled():
            raise Interrupted
        try:
            yield
        except RowsError:
            raise
        except InputError as error:
            message = f"{self.source}, {row.location}: {error}"
            if isinstance(error, PictureError):
                raise RowFileError(message, self.rows) from None
            raise RowsError(message, self.rows) from None


def _names(column: str | Sequence[str] | None) -> list[str]:
    return list(filter(None, [column] if isinstance(column, str) else column or ()))


def _flat(rows: Sequence[TableRow], source: str) -> list[TableRow]:
    for location, cells, _ in rows:
        if isinstance(cells.get("vars"), str) and "assert" in cells:
            raise InputError(
                f"{source}, {location}: vars must be `name: value` entries. Put a plain space after each colon."
            )
        given = cells["vars"].items() if isinstance(cells.get("vars"), Mapping) else ()
        if lists := [
            name for name, cell in given if isinstance(cell, list) and all(isinstance(one, str) for one in cell)
        ]:
            raise InputError(f"{source}, {location}: {quote(lists[0])} lists several values. Write a test for each.")
    return [row._replace(cells=flattened(row.cells)) for row in rows]


def _columns_of(rows: Sequence[TableRow]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for row in rows for name in row.cells))


def _proposed_prompt(rows: Sequence[TableRow]) -> str | None:
    """Returns the column that clearly has the prompts, if the rows have no known layout."""
    columns = _columns_of(rows)
    is_known = any(column_key(name) in CHAT_COLUMNS[:-1] for name in columns) or find_layout(dict.fromkeys(columns))
    return None if is_known or not rows else propose_prompt([row.cells for row in rows], columns)


def refuse_formula_errors(cells: Mapping[str, Any]) -> None:
    for name, cell in cells.items():
        if cell in _FORMULA_ERRORS:
            raise InputError(f"{quote(name)} has the formula error {cell}. Correct the cell, or delete the row.")
