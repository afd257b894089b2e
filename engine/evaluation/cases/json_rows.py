"""Reads JSON, JSON Lines and YAML into rows, with the wrappers that pandas, promptfoo and data sets put around them."""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from typing import Any

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.parsing.nesting import require_shallow
from engine.core.parsing.text_files import object_from_pairs, parse_json
from engine.core.parsing.typed_values import PlainScalar, listed, quote
from engine.evaluation.cases import limits
from engine.evaluation.cases.table import TableRow, column_key, note_rows

_BETWEEN_RECORDS = re.compile(r"(?:[\s,\ufeff\x1e]++|//.*|#.*)*+")
# Matches if too many commas and opening brackets stand outside strings. That is about the number of values.
_TOO_MANY_VALUES = re.compile(
    rf'(?:[^",\[{{]*+(?:"(?:[^"\\]++|\\.)*+"[^",\[{{]*+)*+[,\[{{]){{{limits.MAX_JSON_VALUES + 1}}}+', re.DOTALL
)
SYSTEM_COLUMNS = ("system", "systemprompt", "systemmessage")
# Malformed records are slow to read, since for each one Python's JSON decoder counts all the lines above it.
_MAX_MALFORMED_RECORDS = 1000
# The lenient parser reads about this much in two seconds.
_MAX_MALFORMED_CHARACTERS = 50_000
# PyYAML needs about 150 MB and several seconds for this many.
_MAX_YAML_CHARACTERS = 1_000_000
_BEFORE_YAML_LIST = re.compile(r"(?:\s*+(?:[#%].*+|---))*+\s*?^(?= *(?:-\s|\[))", re.MULTILINE)
_PROMPTFOO_KEYS = ("tests", "defaultTest", "prompts", "providers", "description")
# Other unquoted values, such as `no`, `10:30` and `007`, stay text.
_YAML_VALUE = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?|true|false|null|~|", re.IGNORECASE)


def read_json(text: str, source: str, known_columns: Collection[str], notices: list[Notice]) -> list[TableRow]:
    if sum(map(text.count, ",[{")) > limits.MAX_JSON_VALUES and _TOO_MANY_VALUES.match(text):
        raise limits.over_limit(source, limits.MAX_JSON_VALUES, "JSON values")
    values = list(itertools.islice(_values(text, source, notices), limits.MAX_CASES + 1))
    limits.require_few_cases(len(values), source)
    if len(values) == 1:
        values = [(values[0][0], _unwrapped(values[0][1], source, known_columns, notices))]
    rows: list[TableRow] = []
    for location, value in values:
        is_list = isinstance(value, list) and not _is_chat(value)
        limits.require_few_cases(len(rows) + (len(value) if is_list else 1), source)
        if is_list:
            within = f"{location}, " if len(values) > 1 else ""
            rows += [TableRow(f"{within}item {number}", cells_of(item)) for number, item in enumerate(value, 1)]
        else:
            rows.append(TableRow(location, cells_of(value)))
    if len({name for row in rows for name in row.cells}) > limits.MAX_COLUMNS:
        raise limits.too_many_columns(source)
    for location, cells, _ in rows:
        require_shallow(cells, f"{source}, {location},")
    return rows


def escape_emoji(text: str) -> str:
    """Returns JSON text with its emoji escaped, since a single one makes Python use four bytes for every character."""
    return re.sub(r"(?<!\\)[\U00010000-\U0010ffff]+", lambda found: json.dumps(found[0])[1:-1], text, count=200_000)


def yaml_as_json(text: str, source: str, notices: list[Notice]) -> str:
    """Returns the JSON text for a YAML file of cases."""
    from engine.core.parsing.yaml_files import parse_yaml  # Importing it takes longer than reading most files.

    if len(text) > _MAX_YAML_CHARACTERS:
        raise limits.over_limit(source, _MAX_YAML_CHARACTERS, "characters of YAML", "Save it as JSON Lines or CSV.")
    if head := _BEFORE_YAML_LIST.match(text):  # The reader takes only a mapping, so a list is put under a key.
        rest = text[head.end() :]
        text = "tests:" + "\n" * (head[0].count("\n") or 1) + (" " if rest[0] == "[" else "") + rest
    try:
        value = _typed(parse_yaml(text, source))
    except InputError as error:
        added = 1 if head and "\n" not in head[0] else 0
        raise InputError(re.sub(r"(?<=, line )\d+", lambda n: str(int(n[0]) - added), str(error), count=1)) from None
    if value.keys() & {"tests", "providers"}:
        value = _promptfoo_tests(value, source, notices)
    parts, length = list[str](), 0
    for part in json.JSONEncoder(default=str).iterencode(value):  # Aliases and defaults can repeat a long text.
        parts.append(part)
        if (length := length + len(part)) > limits.MAX_CHARACTERS:
            raise limits.over_limit(source, limits.MAX_CHARACTERS, "characters")
    return "".join(parts)


def _typed(value: Any) -> Any:
    if isinstance(value, PlainScalar):
        return value.yaml_value if _YAML_VALUE.fullmatch(value) else str(value)
    if isinstance(value, dict):
        return {key: _typed(item) for key, item in value.items()}
    return list(map(_typed, value)) if isinstance(value, list) else value


def _promptfoo_tests(config: dict[str, Any], source: str, notices: list[Notice]) -> Any:
    """Returns a promptfoo config's tests, each with the `vars` and `assert` of `defaultTest`, and any unknown keys."""
    tests, default = config.get("tests") or [], config.get("defaultTest") or {}
    for part in (default, *tests) if isinstance(tests, list) else (tests,):
        variables = part.get("vars") if isinstance(part, dict) else None
        for item in (part, *(variables.values() if isinstance(variables, dict) else [variables])):
            if isinstance(item, str) and item.startswith("file://"):
                remedy = "Open that file instead, if it has the tests, or else paste its content here."
                raise InputError(f"{source} refers to {quote(item)}, and no other file is read. {remedy}")
    if not isinstance(tests, list) or not isinstance(default, dict):
        remedy = "If either names a file, open that file instead, or paste its content here."
        raise InputError(f"{source}: tests must be a list, and defaultTest a mapping. {remedy}")
    limits.require_few_cases(len(tests), source)
    tests = list(map(cells_of, tests)) if default else tests
    for number, test in enumerate(tests, 1):
        try:
            if default.get("vars"):
                test["vars"] = default["vars"] | (test.get("vars") or {})
            if default.get("assert") and not (test.get("options") or {}).get("disableDefaultAsserts"):
                test["assert"] = [] + default["assert"] + (test.get("assert") or [])
        except (TypeError, AttributeError):
            raise InputError(
                f"{source}, item {number}: write vars and options as mappings, and assert as a list."
            ) from None
    unused: list[str] = [key for key in ("prompts", "providers") if key in config]
    if unused := unused + [f"defaultTest.{key}" for key in default if key not in ("vars", "assert")]:
        text = f"{source}: only the tests are used, and not {listed(unused)}. A prompt goes into prompt_template."
        notices.append(Notice(Code.FILE_READ_AS, text))
    others = {key: item for key, item in config.items() if key not in _PROMPTFOO_KEYS}
    return {"tests": tests, **others} if others else tests


def _values(text: str, source: str, notices: list[Notice]) -> Iterator[tuple[str, Any]]:
    """Yields each top-level JSON value in the text with its location. A value may span several lines."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) == len(pairs):
            return found
        return object_from_pairs(f"{source}, in the JSON that starts on line {line}", None, pairs)

    decoder = json.JSONDecoder(strict=False, object_pairs_hook=as_object)
    at, start, line = 0, 0, 1
    malformed, malformed_length = list[str](), 0
    while (gap := _BETWEEN_RECORDS.match(text, at)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, at = decoder.raw_decode(text, start)
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            at = text.find("\n", start) + 1 or len(text)
            at = len(text) if text[start] == "[" or text[start:at].strip() == "{" else at
            malformed.append(f"line {line}")
            malformed_length += at - start
            is_too_much = len(malformed) > _MAX_MALFORMED_RECORDS or malformed_length > _MAX_MALFORMED_CHARACTERS
            if is_too_much and isinstance(error, json.JSONDecodeError):
                raise InputError(
                    f"{source}, line {error.lineno}: this is not strict JSON. Correct the commas, quotes and "
                    f"brackets there. The limit for JSON that is not strict is {_MAX_MALFORMED_RECORDS:,} records "
                    f"or {_MAX_MALFORMED_CHARACTERS:,} characters, and the first such record is on {malformed[0]}."
                ) from None
            value = parse_json(text[start:at].rstrip(", \r\n"), source, first_line=line)
            require_shallow(value, f"{source}, line {line},")
            value = json.loads(json.dumps(value))  # The lenient parser leaves an escaped emoji in two halves.
        yield f"line {line}", value
    note_rows(notices, Code.LENIENT_JSON, source, malformed, "the record is not strict JSON, but could be read anyway")


def _unwrapped(value: Any, source: str, known_columns: Collection[str], notices: list[Notice]) -> Any:
    """Returns the records in a JSON wrapper such as pandas' columns-and-data layout, or else `value` unchanged."""
    match value:
        case {"columns": list(names), "data": list(rows)} if all(
            isinstance(row, list) and len(row) == len(names) for row in rows
        ):
            limits.require_few_cases(len(rows), source)
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]
        case {"rows": list(rows)} if all(isinstance(row, dict) and "row" in row for row in rows):
            return [row["row"] for row in rows]
    if not isinstance(value, dict) or not value:
        return value
    limits.require_few_cases(len(value), source)
    if any(_is_chat(item) or column_key(key) in ("turns", "body") for key, item in value.items()):
        return value
    parts = list(value.values())
    has_known_key = any(column_key(key) in known_columns for key in value)
    if all(isinstance(part, dict) for part in parts):
        if not (has_known_key or all(key.isdecimal() for key in parts[0])):
            return parts  # {row id: {column: cell}}
        keys = dict.fromkeys(key for part in parts for key in part)
        limits.require_few_cases(len(keys), source)
        limits.require_at_most(len(keys) * len(parts), limits.MAX_CELLS, source, "cells")
        return [{name: part.get(key) for name, part in value.items()} for key in keys]  # {column: {row id: cell}}
    if any(column_key(key) in known_columns and isinstance(part, str) for key, part in value.items()):
        return value
    lists = {key: part for key, part in value.items() if isinstance(part, list)}
    if has_known_key and len(lists) == len(parts) > 1 and len(set(map(len, parts))) == 1:
        limits.require_few_cases(len(parts[0]), source)
        return [dict(zip(value, row, strict=True)) for row in zip(*parts, strict=True)]  # {column: [cells]}
    if not lists:
        return value
    has_records = {key: any(isinstance(item, dict) for item in items) for key, items in lists.items()}
    name = max(lists, key=lambda key: (column_key(key) in known_columns, has_records[key], len(lists[key])))
    for key, part in value.items():
        is_case_data = key in lists and (has_records[key] or column_key(key) in (*known_columns, "expected"))
        if key != name and part and (is_case_data or column_key(key) in SYSTEM_COLUMNS):
            raise InputError(
                f"{source} has cases under the key {quote(name)}, but {quote(key)} seems to belong to them too. "
                f"Make one list in which each case is complete, or remove {quote(key)}."
            )
    if len(parts) > 1:
        notices.append(
            Notice(
                Code.FILE_READ_AS,
                f"{source}: the cases are read from the key {quote(name)}, and the other keys are ignored.",
            )
        )
    return lists[name]


def _is_chat(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ({"role", "content"} <= first.keys() or {"from", "value"} <= first.keys())


def cells_of(record: Any) -> dict[str, Any]:
    """Returns a JSON record as a dict by column. A list of chat messages goes in `messages`, a text in `prompt`."""
    return record if isinstance(record, dict) else {"messages" if _is_chat(record) else "prompt": record}
