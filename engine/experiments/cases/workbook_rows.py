"""Excel workbooks. The first visible sheet that has a known header is read."""

import io
import warnings
from collections.abc import Collection, Iterator
from typing import Any

from engine.core.errors import InputError
from engine.core.parsing.typed_values import listed, quote
from engine.experiments.cases.grid import Line, find_header, first_lines, has_heading, require_few_cells, under_header
from engine.experiments.cases.table import Row, note_rows


def read_workbook(data: bytes, source: str, headings: Collection[str], notes: list[str]) -> list[Row]:
    import openpyxl  # Only here, since it takes a third of a second.

    try:
        with warnings.catch_warnings(action="ignore"):
            values, formulas = (
                openpyxl.load_workbook(io.BytesIO(data), True, data_only=only) for only in (True, False)
            )
            sheets = {
                sheet.title: find_header(first_lines(_sheet_lines(sheet, sheet, [])), headings)
                for sheet in formulas.worksheets
                if sheet.sheet_state == "visible"
            }
            name, unworked = max(sheets, key=lambda name: has_heading(sheets[name], headings)), list[str]()
            lines = list(_sheet_lines(values[name], formulas[name], unworked))
    except InputError:
        raise
    except Exception as error:  # openpyxl lets out whatever its parsers raise.
        raise InputError(f"{source} cannot be read as a workbook ({error}). Save it again, with no password.") from None
    if others := [quote(other) for other in values.sheetnames if other != name]:
        notes.append(f"{source}: the sheet {quote(name)} is read, and not {listed(others)}.")
    note_rows(notes, source, unworked, "a formula has no saved result, so its own text is read")
    while lines and not any(cell != "" for cell in lines[-1].cells):
        lines.pop()
    width = max((len(line.cells) for line in lines), default=0)
    require_few_cells(width * len(lines))
    even = [Line(place, cells + [""] * (width - len(cells))) for place, cells in lines]
    return under_header(even, sheets[name], headings, source, notes)


def _sheet_lines(values: Any, formulas: Any, unworked: list[str]) -> Iterator[Line]:
    # Some writers state a wrong size, by which rows would be cut off.
    values.reset_dimensions()
    formulas.reset_dimensions()
    seen = 0
    for number, (results, written) in enumerate(zip(values.values, formulas.values, strict=True), 1):
        require_few_cells(seen := seen + len(results))
        cells = [formula if result is None else result for result, formula in zip(results, written, strict=True)]
        unworked += [f"row {number}"] * (cells != list(results))
        while cells and cells[-1] is None:
            cells.pop()
        yield Line(f"row {number}", [_plain(cell) for cell in cells])


def _plain(cell: object) -> object:
    """Dates become text. Excel escapes the CR of a line end."""
    return cell if isinstance(cell, int | float) else "" if cell is None else str(cell).replace("_x000D_\n", "\r\n")
