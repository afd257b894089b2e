"""CSV and TSV files, with whichever delimiter makes a table of them."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from engine.core.errors import InputError
from engine.experiments.cases.grid import Line, find_header, first_lines, has_heading, under_header
from engine.experiments.cases.table import Row, note_rows

# In a lone column, commas are the prompts' own.
_NO_DELIMITER = "\0"
csv.field_size_limit(2**31 - 1)


def read_csv(text: str, source: str, delimiters: str, headings: Collection[str], notes: list[str]) -> list[Row]:
    if declared := re.match(r'"?sep=(.)"?[,;\t]*(?=[\r\n])', text, re.IGNORECASE):
        text, delimiters = text[declared.end() :], declared[1]
    heads = {delimiter: first_lines(_lines(text, source, delimiter=delimiter)) for delimiter in delimiters}
    delimiter = max(heads, key=lambda delimiter: _fit(heads[delimiter], headings))
    header = find_header(heads[delimiter], headings)
    delimiter = delimiter if header.cells[1:] else _NO_DELIMITER
    # Spaces around the names show that the writer lined the columns up.
    is_padded = any(name != name.strip() for name in header.cells)
    text = (
        re.sub(rf'" ++(?={re.escape(delimiter)}|[\r\n]|\Z)', '"', text)
        if is_padded and delimiter != _NO_DELIMITER
        else text
    )
    try:
        lines = list(_lines(text, source, delimiter=delimiter, strict=True, skipinitialspace=is_padded))
    except InputError as error:
        if delimiter not in ("\t", _NO_DELIMITER):
            raise
        notes.append(f"{str(error).split(': ')[0]}: the quotes do not pair up, so all quotes are read as text.")
        lines = list(_lines(text, source, delimiter=delimiter, quoting=csv.QUOTE_NONE))
    if is_padded:
        lines = [Line(place, [cell.strip() for cell in cells]) for place, cells in lines]
    row_in_a_cell = re.compile(r"\n" if delimiter == _NO_DELIMITER else rf"(?m)(?<=\n).*{re.escape(delimiter)}")
    merged = [place for place, cells in lines if any(map(row_in_a_cell.search, cells))]
    note_rows(notes, source, merged, "text in quotes goes on over several lines, which are read as one row")
    return under_header(lines, header, headings, source, notes)


def _fit(head: Sequence[Line], headings: Collection[str]) -> tuple[bool, int, int]:
    """How much like a table these lines look."""
    header = find_header(head, headings)
    regular = sum(len(line.cells) == len(header.cells) for line in head if line.filled) if header.cells[1:] else 0
    return has_heading(header, headings), regular, len(header.cells)


def _lines(text: str, source: str, **dialect: Any) -> Iterator[Line]:
    reader, number = csv.reader(io.StringIO(text, newline=""), **dialect), 1
    try:
        for cells in reader:
            yield Line(f"line {number}", cells)
            number = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{source}, line {number}: a quote is not closed, or stands inside quoted text ({error}). "
            'Write it there as "".'
        ) from None
