"""A set of cases, with an account of how it was read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.chat.pictures import open_picture
from engine.core.errors import InputError
from engine.core.parsing.typed_values import listed, quote, suggest
from engine.core.storage import user_path
from engine.experiments.cases.case import Case
from engine.experiments.cases.files import read_rows, trimmed
from engine.experiments.cases.json_rows import cells_of
from engine.experiments.cases.layouts import HEADINGS, Layout, find_layout, make_case
from engine.experiments.cases.pictures import FindPicture, no_pictures
from engine.experiments.cases.table import Row, heading, note_rows


class UnclearColumnError(InputError):
    """The user must pick one of `columns`."""

    columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class CaseSet:
    """`layouts` has, for each layout that was found, the columns that are sent. `choices` could be picked instead."""

    source: str
    cases: tuple[Case, ...]
    columns: tuple[str, ...]
    layouts: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...]
    choices: tuple[str, ...]


def read_cases(path: Path, column: str = "", find: FindPicture | None = None) -> CaseSet:
    """Pictures are looked for beside the file, unless there is another way to `find` them."""
    notes: list[str] = []
    rows = read_rows(path, [heading(column), *HEADINGS] if column else HEADINGS, notes)
    return _cases_in(rows, path.name, column, notes, find or (lambda name: open_picture(path.parent / user_path(name))))


def listed_cases(items: Iterable[Any], source: str, column: str = "", find: FindPicture = no_pictures) -> CaseSet:
    """Texts as they were typed, or records as a file has them."""
    records = (trimmed(item) if isinstance(item, str) else item for item in items)
    rows = [Row(f"item {number}", cells_of(record)) for number, record in enumerate(records, 1)]
    return _cases_in(rows, source, column, [], find)


def _cases_in(rows: Sequence[Row], source: str, column: str, notes: list[str], find: FindPicture) -> CaseSet:
    columns = tuple(dict.fromkeys(name for row in rows for name in row.cells))
    picked = _picked(column, columns, source) if column and rows else None
    cases, layouts, places = list[Case](), dict[tuple[str, ...], None](), dict[str, list[str]]()
    for place, cells, _ in rows:
        remarks: list[str] = []
        try:
            layout = picked or find_layout(cells)
            if layout is None and cells:
                raise _unclear(f"{source}, {place}: this row holds no prompt under a known name.", columns)
            if layout and layout.main in cells and (case := make_case(cells, layout, remarks, find)):
                cases.append(case)
                layouts[layout.used] = None
            else:
                remarks = ["there is no prompt, so the row is left out"]
        except UnclearColumnError:
            raise
        except InputError as error:
            remarks = [f"{str(error).rstrip('.')}. The row is left out"]
        for remark in dict.fromkeys(remarks):
            places.setdefault(remark, []).append(place)
    for remark, found in places.items():
        note_rows(notes, source, found, remark)
    if not cases:
        message = f"{source} holds no prompts. {' '.join(notes[-2:]) or 'Put one on each line or row.'}"
        raise _unclear(message, columns) if columns[1:] else InputError(message)
    choices = columns if columns[1:] else (cases[0].prompt,) * rows[0].may_be_header
    return CaseSet(source, tuple(cases), columns, tuple(layouts), tuple(dict.fromkeys(notes)), choices)


def _picked(column: str, columns: Sequence[str], source: str) -> Layout:
    name = column if column in columns else next((name for name in columns if heading(name) == heading(column)), None)
    if name is None:
        raise _unclear(f"{source} has no column {quote(column)}.{suggest(column, columns)}", columns)
    return Layout(name, (name,))


def _unclear(cause: str, columns: Sequence[str]) -> UnclearColumnError:
    error = UnclearColumnError(
        f"{cause} The columns are {listed([quote(name) for name in columns], 20)}. "
        "Choose one as the prompt column (`column` in a sweep file), or rename it to prompt."
    )
    error.columns = tuple(columns)
    return error
