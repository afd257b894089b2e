"""Finds the header among the lines of a CSV file or worksheet, and turns the lines below it into rows."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.parsing.typed_values import listed, quote
from engine.evaluation.cases import limits
from engine.evaluation.cases.table import TableRow, column_key, note_rows

HEADER_SEARCH_LINES = 20
TOTAL_SKIPPED = "the row is a total, and is skipped"
_DATE = re.compile(r"\b\d{1,4}[-./]\d\d?[-./]\d{1,4}\b|\b(Jan|Feb|Ma[ry]|Apr|Ju[nl]|Aug|Sep|Oct|Nov|Dec)[a-z]*[ -]\d")
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?total(e?s?|t| g[eé]n[eé]ral)|totaal|sum|s[ou]mm?[ae]|gesamt(summe|ergebnis)?"
    r"|итого|[合总總][计計])\s*[:\uff1a]?"
)
# A number, with any sign, currency or percent sign, or the dash that stands for zero in accounts.
_AMOUNT = re.compile(r"([A-Z]{3}\s)?[-+($€£¥₹\s]*+(\d[\d\s.,':/]*+)?[%)$€£¥₹\s]*+((?<=\s)[A-Z]{3})?")


class GridLine(NamedTuple):
    """The cells of one line of a CSV file or worksheet. `location` names the line in messages, such as "line 3"."""

    location: str
    cells: list[Any]

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]

    @property
    def is_blank(self) -> bool:
        return all(cell == "" or str(cell).isspace() for cell in self.cells)


def first_lines(lines: Iterator[GridLine]) -> list[GridLine]:
    """Returns the first lines, in which to look for the header. Consecutive empty lines count as one."""
    runs = itertools.groupby(lines, key=lambda line: not line.is_blank)
    kept = (line for is_filled, run in runs for line in itertools.islice(run, None if is_filled else 1))
    return list(itertools.islice(kept, HEADER_SEARCH_LINES))


def filled_lines(lines: Iterable[GridLine], source: str) -> list[GridLine]:
    """Returns the lines that are not blank. Raises InputError at the first line that passes a limit."""
    kept, cell_count, characters = list[GridLine](), 0, 0
    for line in (line for line in lines if not line.is_blank):
        kept.append(line)
        cell_count += len(line.cells)
        characters += sum(len(cell) for cell in line.cells if isinstance(cell, str))
        if len(line.cells) > limits.MAX_COLUMNS:
            raise limits.too_many_columns(f"{source}, {line.location},")
        limits.require_few_cases(len(kept) - HEADER_SEARCH_LINES, source)
        limits.require_at_most(cell_count, limits.MAX_CELLS_WITH_PADDING, source, "cells, counting empty columns")
        limits.require_at_most(characters, limits.MAX_CHARACTERS, source, "characters")
    return kept


def has_known_column(line: GridLine, known_columns: Collection[str]) -> bool:
    return any(column_key(cell) in known_columns for cell in line.filled)


def find_header(head: Sequence[GridLine], known_columns: Collection[str]) -> GridLine:
    """Returns the header line, skipping any title above it, or an empty line if a one-column file has no header."""
    found: GridLine | None = None
    for index, line in enumerate(head):
        above = [other for other in head[:index] if other.filled]
        is_set_off = index > 0 and not head[index - 1].filled
        is_title_narrow = all(len(other.filled) < len(line.filled) and other.cells[0] != "" for other in above)
        has_numbers = any(re.fullmatch(r"[($€£¥]*[\d.,]+[ )€]*", cell) for cell in line.filled)
        could_follow_title = not has_numbers and (is_set_off or is_title_narrow)
        if not has_known_column(line, known_columns) or (above and not could_follow_title):
            continue
        if found is None:
            found = line
        elif len(found.filled) == 1 and len(line.filled) > 1:
            # A single cell such as "Prompts" was only a title if an empty line follows it, or empty cells pad it.
            is_padded = len(found.cells) > 1 and found.cells[0] != ""
            if is_padded or not head[index - 1].cells:
                found = line
    filled = [line for line in head if line.filled]
    wide = [line for line in filled if len(line.cells) > 1]
    if found is None and len(wide) > len(filled) / 2:
        first, *others = [line for line in wide if len(line.filled) > 1 or line.cells[0] == ""] or wide[:1]
        # A line with a date, set off by an empty line, is a title such as "Tickets | Exported 2024-05-01".
        is_title = others and head[head.index(first) + 1].is_blank and _has_date(first) and not _has_date(others[0])
        return others[0] if is_title else first
    return found or GridLine("", [])


def _has_date(line: GridLine) -> bool:
    return any(map(_DATE.search, line.filled))


def is_total(line: GridLine) -> bool:
    """Whether a line has a word such as "Total", and then only numbers."""
    label, *others = line.filled or [""]
    return bool(_TOTAL.fullmatch(label)) and all(map(_AMOUNT.fullmatch, others))


def rows_under_header(
    lines: Sequence[GridLine], header_line: GridLine, known_columns: Collection[str], source: str, notices: list[Notice]
) -> list[TableRow]:
    """Returns a row for each of the filled `lines` below the header. With no header, the only column is `prompt`."""
    at = next((index for index, line in enumerate(lines) if line.location == header_line.location), -1)
    header = lines[at].cells if at >= 0 else ["prompt"]
    body = lines[at + 1 :]
    if len(body) > 1 and is_total(body[-1]):
        note_rows(notices, Code.ROW_SKIPPED, source, [body[-1].location], TOTAL_SKIPPED)
        body = body[:-1]
    if at < 0 and body:
        notices.append(
            Notice(
                Code.LIKELY_MISTAKE,
                f"{source} has no known header, so {quote(body[0].filled[0])} is read as a prompt. "
                "If it is a header, choose it as the prompt column.",
            )
        )
    titles = [line.location for line in lines[: max(at, 0)]]
    note_rows(notices, Code.ROW_SKIPPED, source, titles, "text above the header is skipped as a title")
    width = _used_width(header, body)
    limits.require_at_most(width * len(body), limits.MAX_CELLS, source, "cells")
    names = _column_names(header[:width], source, notices)
    rows, repeats = list[TableRow](), list[str]()
    # Under an unknown header uneven rows are no error, since the user must first be asked for the prompt column.
    is_known = any(column_key(name) in known_columns for name in names)
    for location, cells in body:
        if is_known and any(str(cell).strip() for cell in cells[width:]):
            raise InputError(
                f"{source}, {location}: {quote(cells)} has more cells than the header. Quote any text with a delimiter."
            )
        if at >= 0 and str(cells[0]).lstrip("\ufeff") == header[0] and cells[1:] == header[1:]:
            repeats.append(location)
        else:
            named = dict(zip(names, itertools.chain(cells, itertools.repeat("")), strict=False))
            rows.append(TableRow(location, named, may_be_header=at < 0 and not rows))
    limits.require_few_cases(len(rows), source)
    if is_known:
        _refuse_broken_row(body, width, source)
    note_rows(notices, Code.ROW_SKIPPED, source, repeats, "the row repeats the header, and is skipped")
    short = [location for location, cells in body if len(cells) < width]
    warning = "the row has fewer cells than the header, so its last columns are left empty"
    note_rows(notices, Code.LIKELY_MISTAKE, source, short, warning)
    return rows


def _used_width(header: Sequence[object], body: Sequence[GridLine]) -> int:
    """Returns the number of columns, without the unnamed, empty ones that spreadsheets export at the right."""
    width = max(number for number, name in enumerate(header, 1) if name != "")
    for _, cells in body:
        if (rest := cells[width : len(header)]).count("") < len(rest):
            width = max(number for number, cell in enumerate(rest, width + 1) if cell != "")
    return width


def _refuse_broken_row(body: Sequence[GridLine], width: int, source: str) -> None:
    """Raises InputError for a short line that makes a whole row with the next ones, as an unquoted line break does."""
    starts, delimiters = dict[int, str](), 0  # Each short line, by the number of delimiters above it.
    for location, cells in body:
        if len(cells) < width:
            starts.setdefault(delimiters, location)
        delimiters += len(cells) - 1
        if start := starts.get(delimiters - (width - 1)):
            raise InputError(
                f"{source}, {start}: the row has fewer cells than the header, and may go on until {location}. "
                "Put quotes around text with a line break, or add a delimiter for each empty cell."
            )


def _column_names(header: Sequence[object], source: str, notices: list[Notice]) -> list[str]:
    """Returns a unique name for each column. An unnamed column is called "column 3", and a repeated one "name (2)"."""
    names, seen = list[str](), Counter[str]()
    for number, cell in enumerate(header, 1):
        name = str(cell).strip() or f"column {number}"
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if seen[name] > 1 else name)
    if twice := [quote(name) for name, count in seen.items() if count > 1]:
        notices.append(
            Notice(
                Code.LIKELY_MISTAKE,
                f"{source} has several columns named {listed(twice)}. The later ones get a number, such as (2).",
            )
        )
    return names
