"""What every kind of case file is read into."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from engine.core.parsing.typed_values import listed, normalise_name


class Row(NamedTuple):
    """`place` is such as "line 3". The first row of a lone column with no known header `may_be_header`."""

    place: str
    cells: Mapping[str, Any]
    may_be_header: bool = False


def heading(name: object) -> str:
    """One key for Prompt, **prompt** and `# prompt:`."""
    return normalise_name(name).strip("#*:")


def note_rows(notes: list[str], source: str, places: Sequence[str], remark: str) -> None:
    if places:
        notes.append(f"{source}, {listed(places, 4)}: {remark}.")
