"""Text and JSON files as people and their editors really save them."""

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
# Among more code pages than one, a short western text is taken for any of them.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
# The forgiving parser is pure Python, and takes seconds on more than this.
MAX_FORGIVEN_CHARACTERS = 200_000
_STRING_OR_SLIP = re.compile(
    r"""
      "(?:[^"\\\n]|\\.)*"? | '(?:[^'\\\n]|\\.)*'? | //[^\n]* | /\*.*?(?:\*/|\Z)
    | (?P<curly>[“”][^“”"\n]*[“”]) | (?P<hash>\#[^\n]*) | \b(?P<word>true|false|null|none)\b
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def decode_text(data: bytes, source: object, notes: list[str] | None = None) -> str:
    encoding = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"] or "utf-8"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        raise InputError(f"{source} is not text, or not in an encoding that is known. Save it as UTF-8 text.") from None
    if encoding == "Windows-1252" and notes is not None:
        notes.append(
            f"{source} is not valid UTF-8, and was read as {encoding}. If letters look wrong, save it as UTF-8."
        )
    return text.lstrip("\ufeff").rstrip("\x1a\x00")


def with_plain_line_ends(text: str) -> str:
    return re.sub(r"\r\r\n|\r\n?", "\n", text)


def read_text(path: Path, max_bytes: int, notes: list[str] | None = None) -> str:
    return with_plain_line_ends(decode_text(read_data(path, max_bytes), path, notes))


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


def without_fence(text: str) -> str:
    """A code fence comes along when a file is copied from a web page. The lines keep their numbers."""
    fenced = re.fullmatch(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def require_content(text: str, source: object) -> None:
    if not text.strip():
        raise InputError(f"{source} is empty. Restore its content, or choose another file.")


def parse_json(text: str, source: object, notes: list[str] | None = None, first_line: int = 1) -> Any:
    """JSON or, where that fails, what hand edits leave: comments, trailing commas, other quotes, True and False."""
    require_content(text, source)
    remarks = [] if notes is None else notes
    as_object = partial(object_of, source, remarks)
    try:
        try:
            return json.loads(text, object_pairs_hook=as_object)
        except json.JSONDecodeError as strict:
            line, cause = strict.lineno, re.sub(r"( starting)? at$", "", strict.msg)
        if len(text) <= MAX_FORGIVEN_CHARACTERS:
            try:
                value = json5.loads(_STRING_OR_SLIP.sub(_mend_slip, without_fence(text)), object_pairs_hook=as_object)
                remarks.append(
                    f"{source} is not strict JSON near line {first_line + line - 1}. "
                    "It was read all the same, but other programs would refuse it."
                )
                return value
            except ValueError as error:
                # A slip that was forgiven may come first; then the real fault is where the second parser stopped.
                found = re.match(r"<string>:(\d+) (.*)", str(error))
                if found and int(found[1]) > line:
                    line, cause = int(found[1]), found[2]
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Check that it is the right file.") from None
    except ValueError:
        raise InputError(f"{source} holds a number that is too long. Check that it is the right file.") from None
    raise InputError(
        f"{source}, line {first_line + line - 1}: {cause}. Check the commas, quotes and brackets there and just above."
    )


def object_of(source: object, notes: list[str], pairs: Any) -> dict[str, Any]:
    """For a JSON parser's object_pairs_hook."""
    found = dict(pairs)
    if len(found) < len(pairs):
        lost = (key for key, value in pairs if found[key] != value)
        notes.extend(f"{source}: {quote(key)} is given twice, and the last one counts." for key in lost)
    return found


def _mend_slip(found: re.Match[str]) -> str:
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
        raise InputError(f"{path} must hold one JSON object, in braces. Restore it from the model's source.")
    return value
