"""The user's own test of a reply. Where it names a column, as in `{{expected}}`, each case has its own."""

import json
import math
import re
import unicodedata
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NoReturn

import jsonschema_rs
import regex

from engine.core.errors import InputError
from engine.core.options.framing import fill, places_in
from engine.core.options.values import as_schema, read_texts
from engine.core.parsing.text_files import parse_json
from engine.core.parsing.typed_values import normalise_name, quote, read_float, read_int
from engine.experiments.cases.case import Case, as_text

MAX_MATCH_SECONDS = 1.0
# The engine writes out each counted repeat.
_MOST_REPEATS = 100_000
_CLOSING = " \t\r\n.!?,;:…。"
_NUMBER = re.compile(
    r"(?:(?<!\w)[-−])?(?<![\d.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d+)?", re.I
)
Test = Callable[[str], bool]


@dataclass(frozen=True, eq=False)
class Check:
    """Calling it raises InputError for a reply or a case that it cannot judge."""

    kind: str
    given: Any
    is_literal: bool = False
    _tests: dict[str, Test] = field(default_factory=dict, repr=False)

    @cached_property
    def columns(self) -> list[str]:
        return [] if self.is_literal else self.places

    @cached_property
    def places(self) -> list[str]:
        return places_in(json.dumps(self.given, ensure_ascii=False))

    def __call__(self, text: str, case: Case | None = None) -> bool:
        return self.test_for(case or Case.of(""))(text)

    def passes(self, text: str, start_length: int, case: Case) -> bool:
        """With or without the start that the reply was given. What only that start contains does not count."""
        texts = [text[start_length:], *[text] * (start_length > 0 and self.kind not in ("contains", "regex"))]
        is_anchored = self.kind == "regex" and start_length > 0 and not self(text[:start_length], case)
        return any(self(one, case) for one in (*texts, *[text] * is_anchored))

    def obstacle(self, case: Case) -> str:
        """Why it cannot judge the replies to that case. Empty if it can."""
        try:
            self.test_for(case)
        except InputError as error:
            return str(error)
        return ""

    def test_for(self, case: Case) -> Test:
        if empty := [name for name in self.columns if not case.text_in(name).strip()]:
            raise InputError(f"The column {empty[0]} is empty there.")
        given = self._filled(self.given, case) if self.columns else self.given
        if (key := json.dumps(given)) not in self._tests:
            self._tests[key] = _MAKERS[self.kind](given)
        return self._tests[key]

    def _filled(self, given: Any, case: Case) -> Any:
        if isinstance(given, Mapping):
            return {key: self._filled(item, case) for key, item in given.items()}
        if isinstance(given, list):
            return [self._filled(item, case) for item in given]
        if not isinstance(given, str) or not (names := places_in(given)):
            return given
        if self.kind == "regex":
            return fill(given, lambda name: re.escape(case.text_in(name)))
        is_whole_cell = not names[1:] and not fill(given, lambda name: "").strip()
        return case.cell(names[0]) if is_whole_cell else fill(given, case.text_in)


def make_check(kind: str, given: object) -> Check:
    if not (name := next((name for name in CHECKS if normalise_name(name) == normalise_name(kind)), None)):
        raise InputError(f"There is no check {quote(kind)}. Use one of {', '.join(CHECKS)}.")
    if given in (None, "", []):
        raise InputError(f"The check {kind} is empty, so every reply would pass. Give it a value, or leave it out.")
    if name == "json_fields":
        given = _named_fields(given)
    check = Check(name, json.loads(json.dumps(as_schema(given) if name.startswith("json") else given)))
    if not check.columns:
        check.test_for(Case.of(""))
    return check


def as_label(text: str) -> str:
    """Without case, outer space and closing punctuation, unless that is all there is."""
    return _folded(text).strip().rstrip(_CLOSING) or text.strip()


def _texts(given: object, kind: str) -> tuple[str, ...]:
    try:
        texts = read_texts([as_text(item) for item in given] if isinstance(given, list) else as_text(given))
    except ValueError:
        texts = ()
    if not texts or isinstance(given, Mapping):
        raise InputError(f"The check {kind} needs a text, or a list of which any will do, not {quote(given)}.")
    return texts


def _equals(given: object) -> Test:
    is_json = isinstance(given, Mapping)
    wanted = {as_label(text) for text in _texts(as_text(given) if is_json else given, "equals")}
    return lambda text: as_label(text) in wanted or (is_json and _json_in(text) == given)


def _contains(given: object) -> Test:
    wanted = [_folded(text) for text in _texts(given, "contains")]
    return lambda text: any(part in _folded(text) for part in wanted)


def _has_number(given: Any) -> Test:
    """The reply's last number, which is where a worked answer ends."""
    found = re.fullmatch(r"(.*?)(?:(?:±|\+/?-)(.*))?", as_text(given), re.DOTALL)
    assert found
    parts = given if isinstance(given, Mapping) else {"value": found[1], "tolerance": found[2] or 0}
    try:
        wanted, tolerance = _read_number(parts.get("value")), _read_number(parts.get("tolerance", 0))
    except ValueError:
        raise InputError(f"The check number needs a number, such as 42 or 3.14 +- 0.01, not {quote(given)}.") from None

    def test(text: str) -> bool:
        last = [float(number.replace(",", "").replace("−", "-")) for number in _NUMBER.findall(text)[-1:]]
        return any(math.isclose(number, wanted, abs_tol=tolerance + 1e-12) for number in last)

    return test


def _read_number(given: object) -> float:
    text = re.sub(r"^\s*[$€£]|[%€]\s*$", "", as_text(given))
    if re.fullmatch(r"\s*-?[1-9]\d{0,2}(,\d{3})+\.\d+\s*", text):
        text = text.replace(",", "")
    try:
        return read_float(text)
    except ValueError:
        return read_int(text)


def _named_fields(given: object) -> object:
    """A list of names stands for the columns of those names."""
    if isinstance(given, str) and not places_in(given) and not given.lstrip().startswith("{"):
        given = given.split(",")
    if isinstance(given, str) and not given.lstrip().startswith("{{"):
        return parse_json(given, "The check's fields")
    names = [str(name).strip() for name in given] if isinstance(given, list) else None
    return {name: f"{{{{{name}}}}}" for name in names} if names else given


def _has_fields(given: Any) -> Test:
    wanted = parse_json(given, "The check's fields") if isinstance(given, str) else given
    if not isinstance(wanted, dict) or not wanted:
        raise InputError(
            f'The check json_fields needs fields with values, such as {{"team": "billing"}}, not {quote(given)}.'
        )
    return lambda text: _agrees(_json_in(text), wanted)


def _agrees(found: Any, wanted: Any) -> bool:
    """A table's cell is text, so 3 agrees with "3". Fields that are not asked for do not matter."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(key in found and _agrees(found[key], wanted[key]) for key in wanted)
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(_agrees, found, wanted))
    meant = _json_in(wanted) if isinstance(wanted, str) else wanted
    is_same_value = meant is not None and found == meant and isinstance(found, bool) == isinstance(meant, bool)
    return is_same_value or as_label(as_text(found)) == as_label(as_text(wanted))


def _json_in(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _matches(given: object) -> Test:
    if not isinstance(given, str):
        raise InputError(f"The check's regex must be text, not {quote(given)}. Put quotes around it.")
    try:
        re.compile(given)
        counts = [int(count) for count in re.findall(r"\{(\d+)(?:,\d*)?}", given)]
        nested = [int(count) for count in re.findall(r"\)\{(\d+)(?:,\d*)?}", given)]
        if max(counts, default=1) > _MOST_REPEATS or math.prod(counts if nested else []) > 100 * _MOST_REPEATS:
            raise OverflowError("it repeats too many times")
        pattern = regex.compile(given)
    except (re.error, regex.error, OverflowError, RecursionError, ValueError) as error:
        raise InputError(f"The check's regex is broken: {error}. Correct it.") from None

    def check(text: str) -> bool:
        try:
            return pattern.search(text, timeout=MAX_MATCH_SECONDS, concurrent=True) is not None
        except (TimeoutError, MemoryError):
            raise InputError(
                f"The check's regex took over {MAX_MATCH_SECONDS:g} s on a reply, which counts as failed. "
                "Avoid a repeat inside a repeat."
            ) from None

    return check


def _fits(given: object) -> Test:
    schema: Any = parse_json(given, "The check's schema") if isinstance(given, str) else as_schema(given)
    if not isinstance(schema, dict):
        raise InputError(f'The check needs a JSON schema such as {{"type": "object"}}, not {quote(schema)}.')
    try:
        validator = jsonschema_rs.validator_for(schema, retriever=_fetch_nothing, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise InputError(f"The check's schema is broken: {str(error).splitlines()[0]}. Correct it.") from None

    def check(text: str) -> bool:
        try:
            return validator.is_valid(json.loads(text))
        except (ValueError, RecursionError):
            return False

    return check


def _fetch_nothing(address: str) -> NoReturn:
    raise ValueError("it must be copied in, since nothing is fetched")


_MAKERS: Mapping[str, Callable[[Any], Test]] = {
    "equals": _equals,
    "contains": _contains,
    "regex": _matches,
    "number": _has_number,
    "json_schema": _fits,
    "json_fields": _has_fields,
}
CHECKS = tuple(_MAKERS)
