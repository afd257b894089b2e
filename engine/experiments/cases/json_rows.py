"""JSON and JSON Lines: a row for each record, also inside the wrappers that pandas and public sets put around them."""

import json
import re
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

from engine.core.errors import InputError
from engine.core.parsing.text_files import MAX_FORGIVEN_CHARACTERS, object_of, parse_json
from engine.experiments.cases.table import Row, heading, note_rows

_COMMENT_OR_RECORD = re.compile(r"(//.*|#.*)|[^\s,\ufeff\x1e]")
# Python counts the lines above a record each time that it refuses one.
_MOST_FORGIVEN_RECORDS = 1000


def read_json(text: str, source: str, headings: Collection[str], notes: list[str]) -> list[Row]:
    values = list(_values(text, source, notes))
    if len(values) == 1:
        values = [(values[0][0], _unwrapped(values[0][1], source, headings, notes))]
    rows: list[Row] = []
    for place, value in values:
        if isinstance(value, list) and not _is_chat(value):
            within = f"{place}, " * (len(values) > 1)
            rows += [Row(f"{within}item {number}", cells_of(item)) for number, item in enumerate(value, 1)]
        else:
            rows.append(Row(place, cells_of(value)))
    return rows


def _values(text: str, source: str, notes: list[str]) -> Iterator[tuple[str, Any]]:
    """Record by record and not line by line, since some writers spread a record over several."""
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=partial(object_of, source, notes))
    at, start, line, forgiven, forgiven_length = 0, 0, 1, list[str](), 0
    while found := _COMMENT_OR_RECORD.search(text, at):
        line, start, at = line + text.count("\n", start, found.start()), found.start(), found.end()
        if found[1]:
            continue
        try:
            value, at = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            at = text.find("\n", start) + 1 or len(text)
            at = len(text) if found[0] == "[" or text[start:at].strip() == "{" else at
            value = parse_json(text[start:at].rstrip(", \n"), source, first_line=line)
            forgiven.append(f"line {line}")
            forgiven_length += at - start
            if forgiven[_MOST_FORGIVEN_RECORDS:] or forgiven_length > MAX_FORGIVEN_CHARACTERS:
                raise InputError(
                    f"{source} has too many records that are not strict JSON, from {forgiven[0]} on. "
                    "Write them with double quotes, and with no comma before a closing brace."
                ) from None
        yield f"line {line}", value
    note_rows(notes, source, forgiven, "this is not strict JSON. It was read all the same")


def _unwrapped(value: Any, source: str, headings: Collection[str], notes: list[str]) -> Any:
    """The records in a file that is one object, which may also be the only record."""
    match value:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"rows": list(rows)} if all(isinstance(row, dict) and "row" in row for row in rows):
            return [row["row"] for row in rows]
        case dict() if value and not any(
            _is_chat(item) or heading(key) in ("turns", "body") for key, item in value.items()
        ):
            pass
        case _:
            return value
    parts = list(value.values())
    if all(isinstance(part, dict) for part in parts):
        is_by_column = any(heading(key) in headings for key in value) or all(key.isdecimal() for key in parts[0])
        keys = dict.fromkeys(key for part in parts for key in part) if is_by_column else {}
        return [{name: part.get(key) for name, part in value.items()} for key in keys] if is_by_column else parts
    if any(heading(key) in headings and isinstance(part, str) for key, part in value.items()):
        return value
    lists = {key: part for key, part in value.items() if isinstance(part, list)}
    if (
        len(lists) == len(parts) > 1
        and len(set(map(len, parts))) == 1
        and any(heading(key) in headings for key in value)
    ):
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]
    if not lists:
        return value
    name = max(
        lists,
        key=lambda key: (heading(key) in headings, any(isinstance(item, dict) for item in lists[key]), len(lists[key])),
    )
    if parts[1:]:
        notes.append(f"{source}: the cases are those under {name!r}, and what stands beside them is not read.")
    return lists[name]


def _is_chat(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())


def cells_of(record: Any) -> dict[str, Any]:
    return record if isinstance(record, dict) else {"messages" if _is_chat(record) else "prompt": record}
