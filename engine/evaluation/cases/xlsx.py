"""Opens an xlsx file with openpyxl, after a quick look at its XML has shown that it is within the limits."""

import io
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils.cell import get_column_letter, range_boundaries
from openpyxl.utils.datetime import from_excel

from engine.evaluation.cases import limits
from engine.evaluation.cases.number_formats import formatted

_CHUNK_BYTES, _EXCEL_COLUMNS = 1_000_000, 16_384
_CELL = re.compile(rb"[<:]c[ >/]")
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_HIDDEN_ROW = re.compile(rb'<row r="(\d+)"[^<>]* hidden="[1t]')
_TABLE_WITH_TOTALS = re.compile(rb'<table (?=[^<>]*totalsRowCount="1")[^<>]*\bref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"[<:]f[ >/]")
_END_OF_FILLED_ROW = re.compile(rb"</(?:v|is)></c></row>")
# Excel writes a control character as its code, as in _x000D_, and openpyxl leaves it so.
_ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")
# Built-in formats, by id, that openpyxl has wrong, and those of East Asian dates, which it takes for numbers.
_BUILT_IN_FORMATS = {44: '"$"#,##0.00;"$"(#,##0.00);"$"-', 47: "mm:ss.0"}
_EAST_ASIAN_DATES = {*range(27, 37), *range(50, 59)}


class Uncomputed(str):
    """Stands for a formula with no saved result. The text is the cell's address."""


@dataclass
class _Survey:
    """What one XML file of a workbook has. The counts may be too low, but are never too high."""

    elements: int = 0
    filled_rows: int = 0
    has_formulas: bool = False
    asks_to_calculate: bool = False  # openpyxl reports this as true for every workbook that does not deny it.
    merged_ranges: list[str] = field(default_factory=list)
    hidden_rows: set[int] = field(default_factory=set)
    tables_with_totals: list[str] = field(default_factory=list)


class Workbook:
    """An open xlsx file. Sheets are named by their titles."""

    def __init__(self, data: bytes, source: str) -> None:
        # openpyxl loads all of a workbook's texts at once, and builds each row whole, so it cannot be stopped early.
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            surveys = {part: _survey(archive, part, source) for part in archive.namelist() if part.endswith(".xml")}
            self._asks_to_calculate = any(survey.asks_to_calculate for survey in surveys.values())
        _require_few_elements(sum(survey.elements for survey in surveys.values()), source)
        most_rows = max(survey.filled_rows for survey in surveys.values())
        advice = f"Copy up to {limits.MAX_CASES:,} cases into a new workbook."
        limits.require_at_most(most_rows, limits.MAX_SHEET_ROWS, source, "filled rows in one sheet", advice)
        reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True)
        reader.read()
        self._data, self._book = data, reader.wb
        self._surveys = {sheet.name: surveys.get(link.target, _Survey()) for sheet, link in reader.parser.find_sheets()}
        for sheet, link in reader.parser.find_sheets():  # Each table is in an XML file of its own.
            if (links := get_rels_path(link.target)) in reader.valid_files:
                for part in {link.target for link in get_dependents(reader.archive, links)} & surveys.keys():
                    self._surveys[sheet.name].tables_with_totals += surveys[part].tables_with_totals
        self._formulas: openpyxl.Workbook | None = None
        self.sheets = self._book.sheetnames
        self.visible_sheets = [sheet.title for sheet in self._book.worksheets if sheet.sheet_state == "visible"]

    def merged_cells(self, sheet: str) -> list[tuple[int, int, int]]:
        """Returns the first column, first row and last row of each cell that is merged over several rows."""
        ranges = map(range_boundaries, self._surveys[sheet].merged_ranges)
        return [(left, top, bottom) for left, top, _, bottom in ranges if left and top and bottom and bottom > top]

    def hidden_rows(self, sheet: str) -> set[int]:
        return self._surveys[sheet].hidden_rows

    def totals_rows(self, sheet: str) -> dict[int, slice]:
        """Returns the number of each table's totals row, with the slice of the row that the table covers."""
        ranges = map(range_boundaries, self._surveys[sheet].tables_with_totals)
        return {bottom: slice(left - 1, right) for left, _, right, bottom in ranges if left and bottom}

    def rows(self, sheet: str) -> Iterator[tuple[int, dict[int, object]]]:
        """Yields each filled row's number, and its filled cells by column number. Both count from 1."""
        formulas = self._formula_rows(sheet) if self._surveys[sheet].has_formulas else None
        for number, row in enumerate(_cells_of(self._book[sheet]), 1):
            cells = {at: _shown(cell) for at, cell in enumerate(row, 1) if cell.value not in (None, "")}
            for at, written in enumerate(next(formulas) if formulas else (), 1):
                if written.data_type == "f" and self._lacks_result(row[at - 1]):
                    cells[at] = Uncomputed(f"{get_column_letter(at)}{number}")
            if cells:
                yield number, cells

    def _formula_rows(self, sheet: str) -> Iterator[Any]:
        self._formulas = self._formulas or openpyxl.load_workbook(io.BytesIO(self._data), read_only=True)
        return _cells_of(self._formulas[sheet])

    def _lacks_result(self, cell: Any) -> bool:
        """A program that cannot calculate saves no result, or saves 0 and asks Excel to calculate on opening."""
        is_stand_in = cell.value == 0 and self._asks_to_calculate
        return bool(is_stand_in or (cell.value is None and cell.data_type != "str"))


def _survey(archive: zipfile.ZipFile, part: str, source: str) -> _Survey:
    survey = _Survey()
    with archive.open(part) as file:
        cells_in_row = 0
        while chunk := file.read(_CHUNK_BYTES):
            # The chunk is extended to the end of a tag, so that no tag is split between two.
            chunk += file.read(file.peek(100).find(b">") + 1)  # type: ignore[attr-defined]
            survey.elements += chunk.count(b"<") - chunk.count(b"</")
            _require_few_elements(survey.elements, source)
            cells_in_row = 0 if b"row" in chunk else cells_in_row + len(_CELL.findall(chunk))
            if cells_in_row > _EXCEL_COLUMNS:
                raise limits.too_many_columns(source)
            survey.filled_rows += len(_END_OF_FILLED_ROW.findall(chunk)) - chunk.count(b"></v></c></row>")
            survey.has_formulas = survey.has_formulas or bool(_FORMULA.search(chunk))
            survey.asks_to_calculate = survey.asks_to_calculate or b'fullCalcOnLoad="1"' in chunk
            survey.merged_ranges += map(bytes.decode, _MERGED_RANGE.findall(chunk))
            survey.hidden_rows.update(map(int, _HIDDEN_ROW.findall(chunk) if b"hidden" in chunk else ()))
            survey.tables_with_totals += map(bytes.decode, _TABLE_WITH_TOTALS.findall(chunk))
    return survey


def _cells_of(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would make openpyxl cut rows off.
    yield from sheet.iter_rows()


def _shown(cell: Any) -> object:
    """Returns the text that a reader sees in a cell, or the cell's number if it has no format."""
    value = cell.value
    if isinstance(value, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if (format_id := cell.style_array.numFmtId) in _EAST_ASIAN_DATES and cell.data_type == "n":
        return str(from_excel(value, cell.parent.parent.epoch)).removesuffix(" 00:00:00")
    return formatted(value, _BUILT_IN_FORMATS.get(format_id) or cell.number_format)


def _require_few_elements(count: int, source: str) -> None:
    remedy = "Copy the cases into a new workbook."
    limits.require_at_most(count, limits.MAX_XML_ELEMENTS, source, "XML elements", remedy)
