"""Numbers, booleans and names as people type them. Each reader raises ValueError with what it expected."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

_TRUE = {"true", "yes", "on", "y", "t", "1"}
_FALSE = {"false", "no", "off", "n", "f", "0"}
_NUMBER = re.compile(r"[+-]?(\d++\.?\d*+|\.\d+)(e[+-]?\d{1,3})?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,_'’ ]\d{3})+(\.0+)?", re.ASCII)
_THREE_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)


class Bare(str):
    """A YAML scalar without quotes, as it was written. `meaning` is what YAML makes of it."""

    meaning: object

    def __init__(self, text: str) -> None:
        self.meaning = str(text)


def _tidy(value: object) -> str:
    text = unicodedata.normalize("NFKC", str(value)).lower()
    text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return re.sub("[−–]", "-", text).strip().strip("“”‘’\"'").strip()


def read_bool(value: object) -> bool:
    word = _tidy(value)
    if word not in _TRUE | _FALSE:
        raise ValueError("true or false")
    return word in _TRUE


def read_float(value: object) -> float:
    text = _tidy(value)
    if "," in text and _THREE_DECIMALS.fullmatch(text):
        raise ValueError("a number with a decimal point, since this comma could also separate thousands")
    digits = text.removesuffix("%").rstrip().replace(",", ".")
    if not _NUMBER.fullmatch(digits):
        raise ValueError("a number")
    return float(Decimal(digits) / (100 if text.endswith("%") else 1))


def read_int(value: object) -> int:
    text = _tidy(value)
    if _GROUPED.fullmatch(text):
        text = re.sub(r"[,_'’ ]", "", text)
    elif _THREE_DECIMALS.fullmatch(text):
        raise ValueError("a whole number in plain digits, since this point could also separate thousands")
    text = re.sub(r",(0{1,2})$", r".\1", text)
    if not _NUMBER.fullmatch(text) or Decimal(text) != Decimal(text).to_integral_value():
        raise ValueError("a whole number")
    return int(Decimal(text))


def read_bytes(value: object) -> int:
    found = re.fullmatch(r"(.+?)(?:([kmgt])(i?)b?)?", _tidy(value))
    try:
        amount = read_float(found[1]) if found else 0
    except ValueError:
        amount = 0
    if not found or not 0 < amount < 1e15:
        raise ValueError("a size such as 8 GB or 500 MB")
    # A small bare number can only mean gigabytes.
    power = "_kmgt".index(found[2]) if found[2] else 3 * (amount < 10_000)
    return int(amount * (1024 if found[3] else 1000) ** power)


def normalise_name(name: object) -> str:
    """One key for top_k, Top-K, topK and "top k"."""
    return _squashed(str(name))


@lru_cache(maxsize=1024)
def _squashed(name: str) -> str:
    return re.sub(r"[\s_-]+", "", _tidy(name))


def suggest(name: str, known: Iterable[str]) -> str:
    """A "Did you mean" sentence, or nothing if no known name is close."""
    by_key = {normalise_name(candidate): candidate for candidate in known}
    key = normalise_name(name)
    close = difflib.get_close_matches(key, by_key, n=1) or [k for k in by_key if len(key) > 2 and key in k]
    return f" Did you mean {by_key[close[0]]}?" if close else ""


def quote(value: object) -> str:
    """A value for an error message, short whatever its size."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def listed(items: Sequence[object], most: int = 8) -> str:
    """As in "a, b and c"."""
    *first, last = [*map(str, items[:most]), *([f"{len(items) - most:,} more"] if items[most:] else [])]
    return f"{', '.join(first)} and {last}" if first else last


def byte_size(count: float) -> str:
    if count >= 1e9:
        return f"{count / 1e9:.1f} GB"
    return f"{count / 1e6:.0f} MB" if count >= 1e6 else f"{count / 1e3:.0f} kB"
