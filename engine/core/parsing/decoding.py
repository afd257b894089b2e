"""Decodes the text files that users bring. A model's files do not come here, since their formats say UTF-8.

Unicode and Windows-1252 are read. Any other encoding must be named, as a detector can only guess it.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import chardet

from engine.core.errors import InputError
from engine.core.parsing.typed_values import quote

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
_WESTERN = "cp1252"
_CODE_PAGES = (
    *(_WESTERN, "cp1250", "cp1254", "cp1257", "iso8859-2", "mac-roman", "cp850"),
    *("cp1251", "koi8-r", "cp866", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "big5", "cp949"),
)
# Python has these as text codecs, but no file is saved in them.
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape")
# chardet is not given lines and long stretches that read alike in every code page, which would drown the rest.
_PLAIN_ASCII = re.compile(rb"^(?:[\x01-\x09\x0b-\x7f]*+\n)++| [ -~]{60,}(?= )", re.MULTILINE)
# Another code page must score this much more than Windows-1252, since a few words score almost at random.
_MIN_LEAD = 0.02
# Western words hardly ever have four non-ASCII bytes in a row, and words in other scripts nearly always do.
_FOREIGN_WORD = re.compile(rb"[\x80-\x9f\xa1-\xff]{4}")
_MAX_READINGS, _SAMPLE_CHARACTERS = 4, 60


class EncodingError(InputError):
    """A file cannot be decoded with certainty. The user may name its encoding, where the caller has a way to."""

    # The likeliest encodings, each as its codec's name and the doubtful line as that encoding reads it.
    readings: tuple[tuple[str, str], ...] = ()


@contextmanager
def offering_encoding(setting: str) -> Iterator[None]:
    """Adds a remedy to an EncodingError: to name the encoding with `setting`, such as "--encoding"."""
    try:
        yield
    except EncodingError as error:
        examples = "".join(f"\n  {setting} {codec} reads it as {quote(text)}" for codec, text in error.readings)
        raise InputError(f"{error} Or name its encoding, with `{setting} NAME`.{examples}") from None


def decode_text(data: bytes, source: object, encoding: str = "") -> str:
    """Decodes Unicode or Windows-1252, or else the `encoding` that the user named. Errors name `source`."""
    if encoding:
        require_encoding(encoding)
    else:
        encoding = _detect(data, source)
    try:
        return data.decode(encoding).lstrip("\ufeff").rstrip("\x1a\x00")
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        words = re.split(r"[\r\n]", before[-_SAMPLE_CHARACTERS // 2 :])[-1]
        place = f"after {words!r}" if words else "at its start"
        problem = f"the character {place} is not text in {encoding.upper()}. Retype it, if the rest looks right"
        raise EncodingError(f"{source}, line {_line_number(before)}: {problem}. Save it as UTF-8.") from None


def require_encoding(name: str) -> None:
    with suppress(LookupError, ValueError):
        if codecs.lookup(name).name not in _NOT_FOR_FILES and "a".encode(name):
            return
    raise InputError(f"{name!r} is not a text encoding. Name one such as utf-8, cp1251 or shift_jis.")


def is_utf8(data: bytes) -> bool:
    """Returns whether `data` is valid UTF-8 and not just ASCII, which text in another encoding hardly ever is."""
    return not data.isascii() and data.decode(errors="ignore").encode() == data


def _detect(data: bytes, source: object) -> str:
    """Returns the encoding of `data`. Raises EncodingError unless chardet finds it to be Unicode or Windows-1252."""
    ranking = chardet.detect_all(
        _PLAIN_ASCII.sub(b"", data),
        ignore_threshold=True,
        max_bytes=len(data) + 1,
        compat_names=False,
        include_encodings=(*_UNICODE, *_CODE_PAGES),
        no_match_encoding=None,
    )
    scores = {result["encoding"] or _WESTERN: result["confidence"] for result in ranking}
    likeliest = next(iter(scores))
    if likeliest in _UNICODE:
        return likeliest
    lines = [(number, line) for number, line in enumerate(data.splitlines(), 1) if not line.isascii()]
    # Any code page would garble UTF-8 that has a few bad bytes. Decoding it as UTF-8 names the first bad line.
    as_utf8 = data.decode(errors="replace")
    bad, non_ascii = as_utf8.count("\ufffd"), len(as_utf8) - len(as_utf8.encode("ascii", "ignore"))
    if 2 * bad <= non_ascii or any(is_utf8(line) for _, line in lines):
        return "utf-8"
    rival = _WESTERN if scores.get(_WESTERN, -1) + _MIN_LEAD >= scores[likeliest] else likeliest
    for number, line in lines:
        if _FOREIGN_WORD.search(line) or line.decode(rival, "replace") != line.decode(_WESTERN, "replace"):
            raise _unclear(f"{source}, line {number}", data, line, [*list(scores)[: _MAX_READINGS - 1], _WESTERN])
    return _WESTERN


def _unclear(place: str, data: bytes, line: bytes, encodings: list[str]) -> EncodingError:
    """Returns the error about a `line`, with each different reading of it by the `encodings` that fit all `data`."""
    start = max(0, len(re.split(rb"[\x80-\xff]", line, maxsplit=1)[0]) - _SAMPLE_CHARACTERS // 3)
    samples: dict[str, str] = {}
    for encoding in encodings:
        with suppress(UnicodeDecodeError):
            text = data.decode(encoding) and line[start:].decode(encoding)
            sample = ("…" if start else "") + text[:_SAMPLE_CHARACTERS] + ("…" if text[_SAMPLE_CHARACTERS:] else "")
            samples.setdefault(sample, encoding)
    error = EncodingError(f"{place}: this is not text in UTF-8, and its encoding is unclear. Save it as UTF-8.")
    error.readings = tuple((encoding, sample) for sample, encoding in samples.items())
    return error


def _line_number(text_before: str) -> int:
    return (text_before.count("\n") or text_before.count("\r")) + 1
