"""Text and JSON files as people and their editors really save them."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

import json5

from engine.core.errors import InputError
from engine.core.spelling import byte_size

MAX_CONFIG_BYTES = 20_000_000
# The forgiving parser is pure Python, and takes seconds on more than this.
_MAX_FORGIVEN_CHARS = 200_000
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRING_OR_SLIP = re.compile(
    r"""
      "(?:[^"\\\n]|\\.)*" | '(?:[^'\\\n]|\\.)*' | //[^\n]* | /\*.*?\*/
    | (?P<curly>[“”][^“”"\n]*[“”]) | (?P<hash>\#[^\n]*) | \b(?P<word>true|false|null|none)\b
    """,
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def decode_text(data: bytes) -> str:
    """UTF-8, -16 or -32, else Windows' western code page; any line ends."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), "utf-8")
    if encoding == "utf-8" and data[:200].count(0) > len(data[:200]) / 3:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n|\r", "\n", text).lstrip("\ufeff").rstrip("\x1a\x00")


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {byte_size(max_bytes)}. Check that it is the right file.")
    return decode_text(data)


def document(text: str, source: object) -> str:
    """The content of a config, without the code fence that comes along when it is copied from a web page."""
    if not text.strip():
        raise InputError(f"{source} is empty. Restore its content, or choose another file.")
    fenced = re.fullmatch(r"(\s*)```\w*[ \t]*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def parse_json(text: str, source: object, notes: list[str] | None = None) -> Any:
    """JSON, forgiving what hand edits leave: comments, trailing commas, other quotes, True and False."""
    text = document(text, source)
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as strict:
            value = _parse_forgivingly(text, source, strict)
            if notes is not None:
                notes.append(
                    f"{source} is not strict JSON near line {strict.lineno}. "
                    "It was read all the same, but onnxruntime-genai would refuse it."
                )
            return value
    except RecursionError:
        raise InputError(f"{source} is nested too deeply. Check that it is the right file.") from None


def _parse_forgivingly(text: str, source: object, strict: json.JSONDecodeError) -> Any:
    line, cause = strict.lineno, strict.msg
    if len(text) <= _MAX_FORGIVEN_CHARS:
        try:
            return json5.loads(_STRING_OR_SLIP.sub(_mend_slip, text))
        except ValueError as error:
            # A slip that was forgiven may come first; then the real fault is where the second parser stopped.
            found = re.match(r"<string>:(\d+) (.*)", str(error))
            if found and int(found[1]) > line:
                line, cause = int(found[1]), found[2]
    raise InputError(f"{source}, line {line}: {cause}. Check the commas, quotes and brackets there and just above.")


def _mend_slip(found: re.Match[str]) -> str:
    if found["curly"]:
        return f'"{found["curly"][1:-1]}"'
    if found["word"]:
        return found["word"].lower().replace("none", "null")
    return "" if found["hash"] else found[0]


def read_json_object(path: Path, notes: list[str] | None = None, *, optional: bool = False) -> dict[str, Any]:
    if optional and not path.is_file():
        return {}
    value = parse_json(read_text(path, MAX_CONFIG_BYTES), path, notes)
    if not isinstance(value, dict):
        raise InputError(f"{path} must hold one JSON object, in braces. Restore it from the model's source.")
    return value
