"""Reads a file of cases into rows. The file is unpacked and parsed in child processes, with capped memory and time."""

import gc
import itertools
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from engine.core.confined import LimitError, Limits, run_confined
from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.parsing import text_files
from engine.core.parsing.decoding import decode_text
from engine.evaluation.cases.csv_rows import read_csv
from engine.evaluation.cases.json_rows import escape_emoji, read_json, yaml_as_json
from engine.evaluation.cases.limits import MAX_CASES, MAX_FILE_BYTES, require_few_cases
from engine.evaluation.cases.table import TableRow, column_key, note_rows
from engine.evaluation.cases.unpacking import compression_of, unpack

# These catch what the readers cannot count, such as the dictionary that an xz file asks for.
_UNPACKING = Limits(seconds=2, memory_bytes=200_000_000)
# A text of 25 MB with an emoji in each row needs nearly this much.
_PARSING = Limits(seconds=30, memory_bytes=280_000_000)
# openpyxl keeps a record of each formatted row, and a sheet may have a million. `xlsx.py` refuses far more, unread.
_WORKBOOK = Limits(seconds=60, memory_bytes=700_000_000)
_REFUSED_SUFFIXES = (".xls", ".ods", ".doc", ".docx", ".odt", ".rtf", ".pdf", ".numbers", ".parquet", ".arrow", ".zst")
_REFUSED_SIGNATURES = (b"%PDF-", b"{\\rtf", b"\xd0\xcf\x11\xe0", b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"PAR1\x15")
_FORMAT_ADVICE = "Save it as CSV, xlsx, JSON Lines or text."
_FILLED_LINE = re.compile(r"[^\s\ufeff\u200b].*")
_MAX_HEADER_CHARACTERS = 2000


def read_rows(
    path: Path,
    known_columns: Collection[str],
    notices: list[Notice],
    encoding: str = "",
    is_cancelled: Callable[[], bool] = lambda: False,
) -> list[TableRow]:
    """Returns a file's rows, and adds to `notices`. A header is recognised by one of `known_columns`."""
    source, kind, data = path.name, path.suffix.lower(), text_files.read_data(path, MAX_FILE_BYTES)
    if compression_of(source, data) and (kind not in _REFUSED_SUFFIXES or not data.startswith(b"PK")):
        try:
            kind, data = run_confined(unpack, source, data, limits=_UNPACKING, is_cancelled=is_cancelled)
        except LimitError as error:
            raise InputError(f"Unpacking {source} {error}. Unpack it yourself, or save it again.") from None
    confined = partial(run_confined, limits=_PARSING, is_cancelled=is_cancelled)
    try:
        if kind == ".xlsx":
            # Imported on first use, since importing openpyxl takes a third of a second.
            from engine.evaluation.cases.workbook_rows import read_workbook

            rows, found = confined(read_workbook, data, source, known_columns, limits=_WORKBOOK)
        elif kind in _REFUSED_SUFFIXES or data.startswith(_REFUSED_SIGNATURES):
            raise InputError(f"{source} is not in a supported format. {_FORMAT_ADVICE}")
        else:
            rows, found = confined(_read_text_file, data, source, kind, encoding, known_columns)
    except LimitError as error:
        raise InputError(f"Reading {source} {error}. Copy fewer cases or columns into a new file.") from None
    notices += found
    return rows


def trimmed(line: str) -> str:
    return line.strip().strip("\ufeff\u200b").strip()


def _read_text_file(
    data: bytes, source: str, kind: str, encoding: str, known_columns: Collection[str]
) -> tuple[list[TableRow], list[Notice]]:
    """Runs in a child process. It avoids copies of the text, which takes four bytes a character if it has an emoji."""
    gc.disable()  # Rows have no cycles, and looking for them would double the time.
    text, notices = decode_text(data, source, encoding), list[Notice]()
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", text[:100_000])) > min(len(text), 100_000) / 20:
        raise InputError(f"{source} is not a text file. {_FORMAT_ADVICE}")
    text = text_files.strip_code_fence(text.replace("\0", ""))  # Fixed-width exports pad their cells with NULs.
    if not text or text.isspace():
        text_files.require_content(text, source)
    if kind not in (".csv", ".tsv") and re.search(r"\r(?!\n)", text):
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if kind in (".yaml", ".yml"):
        kind, text = ".json", yaml_as_json(text, source, notices)
    if kind not in (".csv", ".tsv", ".json", ".jsonl", ".ndjson") and (kind := _kind_by_content(text, known_columns)):
        notices.append(Notice(Code.FILE_READ_AS, f"{source} is read as {kind[1:].upper()}, since it begins like that."))
    if kind in (".csv", ".tsv"):
        return read_csv(text, source, "\t,;|" if kind == ".tsv" else ",;\t|", known_columns, notices), notices
    if not kind:
        return _read_lines(text, source, notices), notices
    text = escape_emoji(text)
    return read_json(text, source, known_columns, notices), notices


def _kind_by_content(text: str, known_columns: Collection[str]) -> str:
    """Returns the suffix that fits a text file's content, or "" if the file has one prompt on each line."""
    found = _FILLED_LINE.search(text)
    first = trimmed(found[0][:_MAX_HEADER_CHARACTERS]) if found else ""
    keys = re.findall(r'"([^"]*)"\s*:', first) if re.match(r'\[?\s*\{\s*"', first) else []
    if first in ("[", "{", "[{") or any(column_key(key) in known_columns for key in keys):
        return ".json"
    # In a sentence, a space follows a comma or a semicolon.
    names = re.split(r"\t|[,;](?! )", first)
    if len(names) > 1 and any(column_key(name) in known_columns for name in names):
        return ".tsv" if "\t" in first else ".csv"
    return ""


def _read_lines(text: str, source: str, notices: list[Notice]) -> list[TableRow]:
    rows, number, at = list[TableRow](), 1, 0
    for found in itertools.islice(_FILLED_LINE.finditer(text), MAX_CASES + 2):
        number, at = number + text.count("\n", at, found.start()), found.start()
        rows.append(TableRow(f"line {number}", {"prompt": trimmed(found[0])}))
    first = rows[0].cells["prompt"] if rows else ""
    if column_key(first) in ("prompt", "prompts"):
        note_rows(notices, Code.ROW_SKIPPED, source, [rows.pop(0).location], "the line is skipped as a header")
    elif len(first) < _MAX_HEADER_CHARACTERS and re.fullmatch(r'\[?\{\s*".*[}\]],?|.*\t.*', first):
        advice = "If it is a table, rename it to .csv, .tsv or .jsonl."
        notices.append(Notice(Code.LIKELY_MISTAKE, f"{source} is read as one prompt per line. {advice}"))
    require_few_cases(len(rows), source)
    return rows
