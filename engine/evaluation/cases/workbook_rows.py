"""Reads an Excel workbook into rows, from the visible sheet that has a known header."""

import gc
import itertools
from bisect import bisect_right
from collections.abc import Collection, Iterator

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.parsing.typed_values import listed, quote
from engine.evaluation.cases import headers
from engine.evaluation.cases.headers import GridLine
from engine.evaluation.cases.limits import MAX_CELLS, MAX_COLUMNS, require_at_most
from engine.evaluation.cases.table import TableRow, note_rows
from engine.evaluation.cases.xlsx import Uncomputed, Workbook

_MAX_SHEETS = 500
_Candidate = tuple[str, GridLine, Iterator[GridLine]]


def read_workbook(data: bytes, source: str, known_columns: Collection[str]) -> tuple[list[TableRow], list[Notice]]:
    """Returns a workbook's rows and notices. Runs in a child process."""
    gc.disable()  # Rows have no cycles, and looking for them would double the time.
    notices: list[Notice] = []
    try:
        book = Workbook(data, source)
        sheet, header, unread = _choose_sheet(book, source, known_columns)
        lines = headers.filled_lines(unread, source)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # A damaged file fails in the archive, in the XML or in any value.
        raise InputError(f"{source} cannot be read as a workbook ({error}). Save it again, with no password.") from None
    if others := [quote(other) for other in book.sheets if other != sheet]:
        text = f"{source}: the sheet {quote(sheet)} is read, and not {listed(others)}."
        notices.append(Notice(Code.FILE_READ_AS, text))
    totals = _totals(lines, book.totals_rows(sheet))
    note_rows(notices, Code.ROW_SKIPPED, source, totals, headers.TOTAL_SKIPPED)
    lines = [line for line in lines if line.location not in totals]
    for location, cells in lines:
        if Uncomputed in map(type, cells):
            address = next(cell for cell in cells if isinstance(cell, Uncomputed))
            raise InputError(
                f"{source}, {location}: the formula in {address} has no saved result. Open the workbook in Excel or "
                "LibreOffice, recalculate it, and save it. If the cell is meant as text, put an apostrophe before it."
            )
    width = max((len(line.cells) for line in lines), default=0)
    require_at_most(width * len(lines), MAX_CELLS, source, "cells")
    for _, cells in lines:
        cells += [""] * (width - len(cells))
    if merged := book.merged_cells(sheet):
        _fill_merged_cells(lines, header, merged, source)
        lines = headers.filled_lines(lines, source)  # The copies count towards the limits.
    rows = headers.rows_under_header(lines, header, known_columns, source, notices)
    hidden = [row.location for row in rows if _number_of(row) in book.hidden_rows(sheet)]
    note_rows(notices, Code.FILE_READ_AS, source, hidden, "the row is hidden or filtered out, but is read too")
    return rows, notices


def _totals(lines: list[GridLine], totals_rows: dict[int, slice]) -> list[str]:
    """Returns the location of each table's totals row, unless the row also has cells outside the table."""
    found = ((line, totals_rows.get(_number_of(line))) for line in lines)
    return [line.location for line, part in found if part and line.filled == GridLine("", line.cells[part]).filled]


def _choose_sheet(book: Workbook, source: str, known_columns: Collection[str]) -> _Candidate:
    """Returns the sheet with the cases, its header and its lines. A known header counts first, then any table."""
    require_at_most(len(book.sheets), _MAX_SHEETS, source, "sheets", "Copy the cases into a new workbook.")
    found, tables, with_cases = list[_Candidate](), list[_Candidate](), list[_Candidate]()
    for sheet in book.visible_sheets:
        head = headers.first_lines(lines := _sheet_lines(book, sheet))
        header = headers.find_header(head, known_columns)
        candidate = (sheet, header, itertools.chain(head, lines))
        if headers.has_known_column(header, known_columns) and header is not head[-1]:
            with_cases.append(candidate)
        elif len(header.filled) > 1 and header is not head[-1]:
            tables.append(candidate)
        elif head and not found:
            found.append(candidate)
    with_cases = with_cases or tables
    if len(with_cases) > 1:
        names = listed([quote(sheet) for sheet, *_ in with_cases])
        raise InputError(f"{source} has cases on the sheets {names}. Put them on one sheet, or hide all but one.")
    if not (with_cases or found):
        raise InputError(f"{source} contains no prompts. Put a prompt in each row of a visible sheet.")
    return (with_cases or found)[0]


def _sheet_lines(book: Workbook, sheet: str) -> Iterator[GridLine]:
    """Yields a sheet's filled lines, and one empty line for each gap. Cells past the last allowed column become one."""
    previous = 0
    for number, filled in book.rows(sheet):
        if number > previous + 1:
            yield GridLine(f"row {number - 1}", [])
        last = max(filled)
        cells = [filled.get(column, "") for column in range(1, min(last, MAX_COLUMNS) + 1)]
        yield GridLine(f"row {number}", [*cells, filled[last]] if last > MAX_COLUMNS else cells)
        previous = number


def _number_of(line: GridLine | TableRow) -> int:
    return int(line.location.removeprefix("row ") or 0)


def _fill_merged_cells(
    lines: list[GridLine], header: GridLine, merged: list[tuple[int, int, int]], source: str
) -> None:
    """Gives each row under the header the value of any merged cell that spans it. Excel stores that value only once."""
    numbers = list(map(_number_of, lines))
    header_number, filled = _number_of(header), 0
    for column, top, bottom in merged:
        start, end = bisect_right(numbers, top), bisect_right(numbers, bottom)
        if start and numbers[start - 1] == top > header_number and column <= len(lines[0].cells):
            filled += end - start
            require_at_most(filled, MAX_CELLS, source, "cells")
            for line in lines[start:end]:
                line.cells[column - 1] = lines[start - 1].cells[column - 1]
