"""Prompts from a text, CSV or JSON Lines file, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from engine.core.errors import InputError
from engine.core.spelling import quote, squash
from engine.core.textfiles import document, parse_json, read_text

MAX_PROMPT_FILE_BYTES = 5_000_000
_COLUMNS = ("prompt", "prompts", "question", "input", "instruction", "message", "text")
_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 20


def read_prompts(path: Path) -> list[str]:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".xls", ".ods", ".docx"):
        raise InputError(f"{path.name} is not a text file. Save it as CSV.")
    text = document(read_text(path, MAX_PROMPT_FILE_BYTES), path.name)
    if text.count("\0") > len(text) / 20:
        raise InputError(f"{path.name} is not a text file. Save it as text, CSV or JSON Lines.")
    text = text.replace("\0", "")  # Fixed-width exports pad with these.
    if suffix in (".jsonl", ".ndjson", ".json"):
        prompts = _from_json(text, path.name)
    else:
        prompts = _from_table(text, path.name) if suffix in (".csv", ".tsv") else text.split("\n")
    if not (prompts := tidy_prompts(prompts)):
        raise InputError(f"{path.name} holds no prompts. Put one on each line or row.")
    return prompts


def tidy_prompts(prompts: list[str]) -> list[str]:
    return [tidy for prompt in prompts if (tidy := re.sub(r"^[\s\ufeff\u200b]+|[\s\ufeff\u200b]+$", "", prompt))]


def _from_json(text: str, source: str) -> list[str]:
    records, at = [], 0
    # Record by record and not line by line, since some writers spread a record over several.
    while found := re.compile(r"^\s*(?://|#).*|[^\s,\ufeff\x1e]", re.MULTILINE).search(text, at):
        if len(found[0]) > 1:
            at = found.end()
            continue
        place = f"{source}, line {text.count(chr(10), 0, found.start()) + 1}"
        try:
            value, at = json.JSONDecoder(strict=False).raw_decode(text, found.start())
        except (ValueError, RecursionError):
            is_list = found[0] == "["
            at = len(text) if is_list else (text + "\n").index("\n", found.start())
            value = parse_json(
                "\n" * text.count("\n", 0, found.start()) + text[found.start() : at].rstrip(", "), source
            )
        records += [_prompt_in(item, place) for item in (value if isinstance(value, list) else [value])]
    return records


def _prompt_in(record: object, place: str) -> str:
    if isinstance(record, Mapping):
        fields = {squash(key): value for key, value in record.items()}
        with suppress(KeyError, TypeError, IndexError):
            fields.setdefault("prompt", [item["content"] for item in fields["messages"] if item["role"] == "user"][-1])
        record = next((fields[name] for name in _COLUMNS if name in fields), record)
    if record is not None and not isinstance(record, str):
        raise InputError(f'{place}: {quote(record)} holds no prompt. Write it as {{"prompt": "..."}}.')
    return record or ""


def _from_table(text: str, source: str) -> list[str]:
    """Whatever stands above the header is a title. A file of one column needs no header."""
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.IGNORECASE)
    text = text[declared.end() :] if declared else text
    tables = [_rows(text, delimiter, source) for delimiter in (declared[1] if declared else _DELIMITERS)]
    headers = [(table, *found) for table in tables if (found := _header(table))]
    if not headers:
        if any(all(len(row) > 1 for row in table) and len({len(row) for row in table}) == 1 for table in tables):
            raise InputError(f"{source} has several columns, and none is headed prompt. Add that header.")
        return _one_column(text)
    table, row, column = max(headers, key=lambda found: len(found[0][found[1]]))
    if len(table[row]) == 1:
        # Commas in a lone column are the prompts' own, whether or not they were quoted.
        lines = _one_column(text)
        headings = [index for index, line in enumerate(lines[:_HEADER_WITHIN]) if line.strip() == table[row][0].strip()]
        return lines[max(headings, default=0) + 1 :]
    header, prompts = table[row], []
    for cells in table[row + 1 :]:
        if any(cell.strip() for cell in cells[len(header) :]):
            raise InputError(
                f"{source}: the row {quote(cells)} has more cells than the header. Put its text in quotes."
            )
        prompts += cells[column : column + 1] if cells != header else []
    return prompts


def _one_column(text: str) -> list[str]:
    cells = re.findall(r'^[ \t]*"((?:[^"]|"")*)"[ \t,;]*$|^(.*)$', text, re.MULTILINE)
    return [quoted.replace('""', '"') or plain for quoted, plain in cells if quoted or plain.strip(_DELIMITERS + " ")]


def _rows(text: str, delimiter: str, source: str) -> list[list[str]]:
    try:
        rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{source} cannot be read as a table ({error}). Check its quotes.") from None
    return [row for row in rows if any(cell.strip() for cell in row)]


def _header(table: list[list[str]]) -> tuple[int, int] | None:
    """The row and column of the prompts' heading. A title such as "Prompts" gives way to a real header below."""
    found = [
        (-sum(map(bool, cells)), _COLUMNS.index(_heading(cell)), row, column)
        for row, cells in enumerate(table[:_HEADER_WITHIN])
        for column, cell in enumerate(cells)
        if _heading(cell) in _COLUMNS
    ]
    return min(found)[2:] if found else None


def _heading(cell: str) -> str:
    return squash(cell).strip("#*:")
