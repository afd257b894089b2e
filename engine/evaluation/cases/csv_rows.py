"""Reads CSV and TSV files into rows, and detects their delimiter."""

import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.evaluation.cases import limits
from engine.evaluation.cases.headers import (
    GridLine,
    filled_lines,
    find_header,
    first_lines,
    has_known_column,
    rows_under_header,
)
from engine.evaluation.cases.table import TableRow, note_rows

# A file with one column is read with this delimiter, which never occurs, so that commas stay part of the prompts.
_NO_DELIMITER = "\0"
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")
# Each delimiter is tried on no more of the file than this.
_HEAD_LINES, _HEAD_CHARACTERS = 20_000, 2_000_000
csv.field_size_limit(2**31 - 1)


class _QuoteError(InputError):
    """The file's quotes do not follow the rules of CSV."""

    location = ""


def read_csv(
    text: str, source: str, delimiters: str, known_columns: Collection[str], notices: list[Notice]
) -> list[TableRow]:
    limits.require_at_most(max(text.count("\n"), text.count("\r")), limits.MAX_CSV_LINES, source, "lines")
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
        text, delimiters = text[declared.end() :], declared[1]
    head = [found[0] for found in itertools.islice(_LINE.finditer(text, 0, _HEAD_CHARACTERS), _HEAD_LINES)]
    heads = {delimiter: first_lines(_lines(head, source, delimiter)) for delimiter in delimiters}
    delimiter = max(heads, key=lambda delimiter: _table_score(heads[delimiter], known_columns))
    header = find_header(heads[delimiter], known_columns)
    delimiter = delimiter if len(header.cells) > 1 else _NO_DELIMITER
    # Spaces around the column names mean that the whole file is padded to line its columns up.
    is_padded = any(name != name.strip() for name in header.cells)
    texts = (found[0] for found in _LINE.finditer(text))
    if is_padded and delimiter != _NO_DELIMITER:
        padding = re.compile(rf'" ++(?={re.escape(delimiter)}|[\r\n]|\Z)')
        texts = (padding.sub('"', line) for line in texts)
    try:
        lines = filled_lines(_lines(texts, source, delimiter, strict=True, skipinitialspace=is_padded), source)
    except _QuoteError as error:
        if delimiter not in ("\t", _NO_DELIMITER):
            raise
        texts = (found[0] for found in _LINE.finditer(text))
        lines = filled_lines(_lines(texts, source, delimiter, quoting=csv.QUOTE_NONE), source)
        if _has_quoted_cells(lines):
            raise
        warning = "the quotes do not pair up, so they are kept as ordinary characters"
        note_rows(notices, Code.FILE_READ_AS, source, [error.location], warning)
    if is_padded:
        lines = [GridLine(location, [cell.strip() for cell in cells]) for location, cells in lines]
    row_in_a_cell = re.compile(r"\n" if delimiter == _NO_DELIMITER else rf"(?m)(?<=\n).*{re.escape(delimiter)}")
    merged = [location for location, cells in lines if any(row_in_a_cell.search(one) for one in cells if "\n" in one)]
    note_rows(notices, Code.FILE_READ_AS, source, merged, "quoted text spans several lines, which are read as one row")
    return rows_under_header(lines, header, known_columns, source, notices)


def _table_score(head: Sequence[GridLine], known_columns: Collection[str]) -> tuple[bool, int, int]:
    """Scores a delimiter by the lines that it gives: a known header counts most, then even rows, then more columns."""
    header = find_header(head, known_columns)
    width = len(header.cells)
    regular = sum(len(line.cells) == width for line in head if line.filled) if width > 1 else 0
    return has_known_column(header, known_columns), regular, width


def _has_quoted_cells(lines: Sequence[GridLine]) -> bool:
    """Whether lines that were read with quotes as ordinary characters have cells that were quoted as CSV does it."""
    quoted = [cell for line in lines for cell in line.cells if '"' in cell]
    unpaired = [cell for cell in quoted if cell.count('"') % 2]
    is_split = any(cell.startswith('"') for cell in unpaired) and any(cell.endswith('"') for cell in unpaired)
    return is_split or any(re.fullmatch(r'"(?:[^"]++|"")*+"', cell) for cell in quoted)


def _lines(texts: Iterable[str], source: str, delimiter: str, **dialect: Any) -> Iterator[GridLine]:
    """Yields each filled line, and the first of a run of blank ones. Cells past the last allowed column become one."""

    def checked() -> Iterator[str]:
        for text in texts:
            if len(text) > limits.MAX_CELLS and text.count(delimiter) > limits.MAX_CELLS:
                raise limits.too_many_columns(f"{source}, line {number},")
            yield text

    reader, number, was_filled = csv.reader(checked(), delimiter=delimiter, **dialect), 1, True
    try:
        for cells in reader:
            is_filled = bool("".join(cells).strip())
            if is_filled or was_filled:
                rest = "".join(cells[limits.MAX_COLUMNS :]).strip()
                cells[limits.MAX_COLUMNS :] = [rest] if rest else []
                yield GridLine(f"line {number}", cells)
            number, was_filled = reader.line_num + 1, is_filled
    except csv.Error as cause:
        error = _QuoteError(
            f"{source}, line {number}: a quote is not closed, or appears inside quoted text ({cause}). "
            'Close the quote, or double it ("") if it is part of the text.'
        )
        error.location = f"line {number}"
        raise error from None
