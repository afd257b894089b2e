"""Reads text and JSON files, and tolerates the encodings, line ends and typos that hand editing leaves."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import chardet
import json5

from engine.core.errors import InputError
from engine.core.parsing.typed_values import byte_size, quote

MAX_CONFIG_BYTES = 20_000_000
# Only one legacy code page is offered, because chardet cannot tell code pages apart in a short western text.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# The lenient parser, json5, is pure Python, and takes seconds on a longer text.
MAX_LENIENT_CHARACTERS = 200_000
# Strings and comments are matched only so that their contents are not mistaken for typos.
_STRING_COMMENT_OR_TYPO = re.compile(
    r"""
      "(?:[^"\\\n]|\\.)*"? | '(?:[^'\\\n]|\\.)*'? | //[^\n]* | /\*.*?(?:\*/|\Z)
    | (?P<curly>[“”][^“”"\n]*[“”]) | (?P<hash>\#[^\n]*) | \b(?P<word>true|false|null|none)\b
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def decode_text(data: bytes, source: object, notes: list[str] | None = None) -> str:
    """Decodes UTF-8, UTF-16, UTF-32 or Windows-1252. `source` names the file in errors and in warnings (`notes`)."""
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise InputError(f"{source} is not text, or its encoding is unknown. Save it as UTF-8 text.") from None
    if encoding == "Windows-1252" and notes is not None:
        notes.append(f"{source} is not valid UTF-8, and was read as {encoding}. If it looks wrong, save it as UTF-8.")
    return text.lstrip("\ufeff").rstrip("\x1a\x00")


def normalise_line_ends(text: str) -> str:
    return re.sub(r"\r\r\n|\r\n?", "\n", text)


def read_text(path: Path, max_bytes: int, notes: list[str] | None = None) -> str:
    return normalise_line_ends(decode_text(read_data(path, max_bytes), path, notes))


def read_data(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    require_size(len(data), max_bytes, path)
    return data


def require_size(size: int, max_bytes: int, source: object) -> None:
    if size > max_bytes:
        raise InputError(
            f"{source} is larger than the limit of {byte_size(max_bytes)}. Check that it is the right file."
        )


def strip_code_fence(text: str) -> str:
    """Removes a Markdown code fence around the whole text, as copied from a web page. Line numbers are preserved."""
    fenced = re.fullmatch(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def require_content(text: str, source: object) -> None:
    if not text.strip():
        raise InputError(f"{source} is empty. Restore its content, or choose another file.")


def parse_json(text: str, source: object, notes: list[str] | None = None, first_line: int = 1) -> Any:
    """Parses strict JSON, or else JSON with comments, trailing commas, single or curly quotes, True and False.

    `source` names the text in errors and notes, and `first_line` is the line of its file on which the text begins.
    """
    require_content(text, source)
    notes = [] if notes is None else notes
    as_object = partial(object_from_pairs, source, notes)
    try:
        try:
            return json.loads(text, object_pairs_hook=as_object)
        except json.JSONDecodeError as strict_error:
            line, cause = strict_error.lineno, re.sub(r"( starting)? at$", "", strict_error.msg)
        if len(text) <= MAX_LENIENT_CHARACTERS:
            try:
                corrected = _STRING_COMMENT_OR_TYPO.sub(_correct_typo, strip_code_fence(text))
                value = json5.loads(corrected, object_pairs_hook=as_object)
                notes.append(
                    f"{source} is not strict JSON near line {first_line + line - 1}. "
                    "The playground can read it, but other programs would refuse it."
                )
                return value
            except ValueError as error:
                # If json5 got further than json, json stopped at a harmless typo, so report json5's error.
                found = re.match(r"<string>:(\d+) (.*)", str(error))
                if found and int(found[1]) > line:
                    line, cause = int(found[1]), found[2]
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Check that it is the right file.") from None
    except ValueError:
        raise InputError(f"{source} contains a number that is too long. Check that it is the right file.") from None
    raise InputError(
        f"{source}, line {first_line + line - 1}: {cause}. Check the commas, quotes and brackets on or above that line."
    )


def object_from_pairs(source: object, notes: list[str], pairs: Any) -> dict[str, Any]:
    """A JSON `object_pairs_hook` that builds a dict, and warns in `notes` of keys repeated with different values."""
    found = dict(pairs)
    if len(found) < len(pairs):
        overwritten = (key for key, value in pairs if found[key] != value)
        notes.extend(f"{source}: {quote(key)} is given twice. The last value is used." for key in overwritten)
    return found


def _correct_typo(found: re.Match[str]) -> str:
    """Returns valid JSON for a regex match: curly quotes made straight, True or None respelled, `#` comments cut."""
    if found["curly"]:
        return f'"{found["curly"][1:-1]}"'
    if found["word"]:
        return found["word"].lower().replace("none", "null")
    return "" if found["hash"] else found[0]


def read_json_object(path: Path, notes: list[str] | None = None, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.is_file():
        return {}
    value = parse_json(read_text(path, MAX_CONFIG_BYTES, notes), path, notes)
    if not isinstance(value, dict):
        raise InputError(f"{path} must contain one JSON object, in braces. Restore it from the model's source.")
    return value
