"""The cells of a CSV file or a sheet, as rows under a header, which may have a title above it."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from engine.core.errors import InputError
from engine.core.parsing.typed_values import listed, quote
from engine.experiments.cases.table import Row, heading, note_rows

_HEADER_WITHIN = 20
_MOST_CELLS = 5_000_000


class Line(NamedTuple):
    place: str
    cells: list[Any]

    @property
    def filled(self) -> list[str]:
        return [text for cell in self.cells if (text := str(cell).strip())]


def first_lines(lines: Iterator[Line]) -> list[Line]:
    """With one of each run of empty lines."""
    runs = itertools.groupby(lines, key=lambda line: bool(line.filled))
    kept = (line for is_filled, run in runs for line in itertools.islice(run, None if is_filled else 1))
    return list(itertools.islice(kept, _HEADER_WITHIN))


def has_heading(line: Line, headings: Collection[str]) -> bool:
    return any(heading(cell) in headings for cell in line.filled)


def find_header(head: Sequence[Line], headings: Collection[str]) -> Line:
    """With no place, if this is a lone column that has no header."""
    filled, found = [line for line in head if line.filled], None
    for index, line in enumerate(head):
        above = [other for other in head[:index] if other.filled]
        is_set_off = index > 0 and not head[index - 1].filled
        is_title_narrow = all(len(other.filled) < len(line.filled) and other.cells[0] != "" for other in above)
        has_numbers = any(re.fullmatch(r"[\d.,]+", cell) for cell in line.filled)
        if not has_heading(line, headings) or (above and (has_numbers or not (is_set_off or is_title_narrow))):
            continue
        # A title such as "Prompts" gives way to a wider header that is set off from it.
        if found is None or (
            not found.filled[1:]
            and line.filled[1:]
            and (not head[index - 1].cells or (found.cells[1:] and found.cells[0] != ""))
        ):
            found = line
    wide = [line for line in filled if line.cells[1:]]
    if found is None and len(wide) > len(filled) / 2:
        return next((line for line in wide if line.filled[1:] or line.cells[0] == ""), wide[0])
    return found or Line("", [])


def under_header(
    lines: Sequence[Line], found: Line, headings: Collection[str], source: str, notes: list[str]
) -> list[Row]:
    at = next((index for index, line in enumerate(lines) if line.place == found.place), -1)
    header, body = lines[at].cells if at >= 0 else ["prompt"], [line for line in lines[at + 1 :] if line.cells]
    if at < 0 and (first := next((line for line in body if line.filled), None)):
        notes.append(
            f"{source} has no known header, so {quote(first.filled[0])} is a prompt. "
            "If it is a header, choose it as the column."
        )
    titles = [line.place for line in lines[: max(at, 0)] if line.filled]
    note_rows(notes, source, titles, "this stands above the header, and is skipped as a title")
    require_few_cells(len(header) * len(body))
    names, rows, repeats, short = _column_names(header, source, notes), list[Row](), list[str](), list[str]()
    is_known = any(heading(name) in headings for name in names)
    for place, cells in body:
        # Under a header that is not known, the question of the column comes first.
        if any(str(cell).strip() for cell in cells[len(names) :]) and is_known:
            raise InputError(
                f"{source}, {place}: {quote(cells)} has more cells than the header. Put its text in quotes."
            )
        if at >= 0 and [str(cell).lstrip("\ufeff") for cell in cells] == header:
            repeats.append(place)
        else:
            short += [place] * (len(cells) < len(names))
            named = dict(zip(names, itertools.chain(cells, itertools.repeat("")), strict=False))
            rows.append(Row(place, named, may_be_header=at < 0 and not rows))
    note_rows(notes, source, repeats, "this repeats the header, and is skipped")
    note_rows(notes, source, short, "there are fewer cells than in the header, so the last are taken as empty")
    return rows


def require_few_cells(count: int) -> None:
    if count > _MOST_CELLS:
        raise InputError(f"The table has more than {_MOST_CELLS:,} cells. Copy the cases into a smaller one.")


def _column_names(header: Sequence[object], source: str, notes: list[str]) -> list[str]:
    names, seen = list[str](), Counter[str]()
    for number, cell in enumerate(header, 1):
        name = str(cell).strip() or f"column {number}"
        seen[name] += 1
        names.append(f"{name} ({seen[name]})" if seen[name] > 1 else name)
    if twice := [quote(name) for name, count in seen.items() if count > 1]:
        notes.append(f"{source} has several columns named {listed(twice)}. The later ones get a number, such as (2).")
    return names
