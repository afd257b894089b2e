"""Reads text and JSON files, and tolerates the encodings, line ends and typos that hand editing leaves."""

import json
import re
from functools import partial
from pathlib import Path
from typing import Any

import json5

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.parsing.decoding import decode_text
from engine.core.parsing.nesting import too_deep
from engine.core.parsing.typed_values import byte_size, quote

MAX_CONFIG_BYTES = 20_000_000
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


def normalise_line_ends(text: str) -> str:
    return re.sub(r"\r\r\n|\r\n?", "\n", text)


def read_text(path: Path, max_bytes: int) -> str:
    """Reads a text file that a user wrote, such as a preset, in whichever encoding their editor saved it."""
    return normalise_line_ends(decode_text(read_data(path, max_bytes), path))


def read_model_text(path: Path, max_bytes: int = MAX_CONFIG_BYTES) -> str:
    """Reads one of a model's text files, which are UTF-8."""
    try:
        return normalise_line_ends(read_data(path, max_bytes).decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not UTF-8, as a model's files must be. "
            "Save the file as UTF-8, or restore it from the model's source."
        ) from None


def read_data(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {byte_size(max_bytes)}. Check that it is the right file.")
    return data


def strip_code_fence(text: str) -> str:
    """Removes a Markdown code fence around the whole text, as copied from a web page. Line numbers are preserved."""
    fenced = re.fullmatch(r"(\s*)```\w*[ \t\r]*(\n.*\n)```\s*", text, re.DOTALL)
    return fenced[1] + fenced[2] if fenced else text


def require_content(text: str, source: object) -> None:
    if not text.strip():
        raise InputError(f"{source} is empty. Restore its content, or choose another file.")


def parse_json(
    text: str, source: object, notices: list[Notice] | None = None, first_line: int = 1, *, allow_repeats: bool = False
) -> Any:
    """Parses strict JSON, or else JSON with comments, trailing commas, single or curly quotes, True and False.

    `source` names the text in errors and notices, and `first_line` is the line of its file on which the text begins.
    A key with two different values is refused. With `allow_repeats`, its last value counts.
    """
    require_content(text, source)
    notices = [] if notices is None else notices
    as_object = partial(object_from_pairs, source, notices if allow_repeats else None)
    try:
        try:
            return json.loads(text, object_pairs_hook=as_object)
        except json.JSONDecodeError as strict_error:
            line, cause = strict_error.lineno, re.sub(r"( starting)? at$", "", strict_error.msg)
        if len(text) <= MAX_LENIENT_CHARACTERS:
            try:
                corrected = _STRING_COMMENT_OR_TYPO.sub(_correct_typo, strip_code_fence(text))
                value = json5.loads(corrected, object_pairs_hook=as_object)
                notices.append(
                    Notice(
                        Code.LENIENT_JSON,
                        f"{source} is not strict JSON near line {first_line + line - 1}. "
                        "The playground can read it, but other programs would refuse it.",
                    )
                )
                return value
            except InputError:
                raise
            except ValueError as error:
                # If json5 got further than json, json stopped at a harmless typo, so report json5's error.
                found = re.match(r"<string>:(\d+) (.*)", str(error))
                if found and int(found[1]) > line:
                    line, cause = int(found[1]), found[2]
    except RecursionError:
        raise too_deep(source) from None
    except InputError:
        raise
    except ValueError:
        raise InputError(f"{source} contains a number that is too long. Check that it is the right file.") from None
    raise InputError(
        f"{source}, line {first_line + line - 1}: {cause}. Check the commas, quotes and brackets on or above that line."
    )


def object_from_pairs(source: object, notices: list[Notice] | None, pairs: Any) -> dict[str, Any]:
    """A JSON `object_pairs_hook`. A key with two different values is refused, unless there is a list of `notices`."""
    found = dict(pairs)
    for key in (key for key, value in pairs if found[key] != value) if len(found) < len(pairs) else ():
        problem = f"{source}: {quote(key)} is given twice, with different values."
        if notices is None:
            raise InputError(f"{problem} Remove one of them.")
        notices.append(Notice(Code.ENTRY_IGNORED, f"{problem} The last one is used."))
    return found


def _correct_typo(found: re.Match[str]) -> str:
    """Returns valid JSON for a regex match: curly quotes made straight, True or None respelled, `#` comments cut."""
    if found["curly"]:
        return f'"{found["curly"][1:-1]}"'
    if found["word"]:
        return found["word"].lower().replace("none", "null")
    return "" if found["hash"] else found[0]


def read_json_object(path: Path, notices: list[Notice] | None = None, *, optional: bool = False) -> dict[str, Any]:
    """Reads one of a model's JSON files. Of a repeated key the last value counts, as it does in transformers."""
    if optional and not path.is_file():
        return {}
    value = parse_json(read_model_text(path), path, notices, allow_repeats=True)
    if not isinstance(value, dict):
        raise InputError(f"{path} must contain one JSON object, in braces. Restore it from the model's source.")
    return value
