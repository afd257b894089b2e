"""Parses numbers, booleans and names as people type them, and formats values for messages.

A `read_` function raises ValueError with a phrase for what it expected, such as "a whole number".
"""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

_TRUE = {"true", "yes", "on", "y", "t", "1"}
_FALSE = {"false", "no", "off", "n", "f", "0"}
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_WITH_THOUSANDS_SEPARATORS = re.compile(r"[+-]?[1-9]\d{0,2}([,_'’ ]\d{3})+(\.0+)?", re.ASCII)
_THREE_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


class PlainScalar(str):
    """The text of an unquoted YAML scalar, as written. `yaml_value` is the value that PyYAML would have given it."""

    def __init__(self, text: str) -> None:
        self.yaml_value: object = str(text)


def _normalise_text(value: object) -> str:
    text = unicodedata.normalize("NFKC", str(value)).lower()
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return re.sub("[−–]", "-", text).strip().strip("“”‘’\"'").strip()


def read_bool(value: object) -> bool:
    word = _normalise_text(value)
    if word not in _TRUE | _FALSE:
        raise ValueError("true or false")
    return word in _TRUE


def read_float(value: object) -> float:
    text = _normalise_text(value)
    if "," in text and _THREE_DECIMALS.fullmatch(text):
        raise ValueError("a number with a decimal point, since this comma could also separate thousands")
    digits = text.removesuffix("%").rstrip().replace(",", ".")
    if not _NUMBER.fullmatch(digits):
        raise ValueError("a number")
    return float(Decimal(digits) / (100 if text.endswith("%") else 1))


def read_int(value: object) -> int:
    text = _normalise_text(value)
    if _WITH_THOUSANDS_SEPARATORS.fullmatch(text):
        text = re.sub(r"[,_'’ ]", "", text)
    elif _THREE_DECIMALS.fullmatch(text):
        raise ValueError("a whole number in plain digits, since this point could also separate thousands")
    text = re.sub(r",(0{1,2})$", r".\1", text)
    if not _NUMBER.fullmatch(text) or Decimal(text) != Decimal(text).to_integral_value():
        raise ValueError("a whole number")
    return int(Decimal(text))


def read_byte_size(value: object) -> int:
    found = re.fullmatch(r"(.+?)(?:([kmgt])(i?)b?)?", _normalise_text(value))
    try:
        amount = read_float(found[1]) if found else 0
    except ValueError:
        amount = 0
    if not found or not 0 < amount < 1e15:
        raise ValueError("a size such as 8 GB or 500 MB")
    # A small number without a unit can only mean gigabytes.
    unit = found[2] or ("g" if amount < 10_000 else "b")
    return int(amount * (1024 if found[3] else 1000) ** "bkmgt".index(unit))


def normalise_name(name: object) -> str:
    """Returns a lookup key that ignores case and separators, so that top_k, Top-K, topK and "top k" all match."""
    return _name_key(str(name))


@lru_cache(maxsize=1024)
def _name_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", _normalise_text(name))


def suggest(name: str, known: Iterable[str]) -> str:
    """Returns " Did you mean X?" for the known name closest to `name`, or an empty string if none is close."""
    by_key = {normalise_name(candidate): candidate for candidate in known}
    key = normalise_name(name)
    close = difflib.get_close_matches(key, by_key, n=1) or [k for k in by_key if len(key) > 2 and key in k]
    return f" Did you mean {by_key[close[0]]}?" if close else ""


def quote(value: object) -> str:
    """Returns `repr(value)` for use in an error message, shortened to at most 60 characters."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(items: Sequence[object], limit: int = 8) -> str:
    """Joins items as "a, b and c". Items beyond `limit` are only counted, as in "a, b and 3 more"."""
    overflow = [f"{len(items) - limit:,} more"] if len(items) > limit else []
    *first, last = [*map(str, items[:limit]), *overflow]
    return f"{', '.join(first)} and {last}" if first else last


def byte_size(count: float) -> str:
    """Formats a number of bytes for a message, as in "1.5 GB"."""
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
