"""Checks on a reply that is JSON: its fields' values, and its schema."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

import jsonschema_rs

from engine.core.errors import InputError
from engine.core.options.sketches import is_sketch, schema_for
from engine.core.options.values import as_schema
from engine.core.parsing.text_files import parse_json
from engine.core.parsing.typed_values import listed, quote
from engine.evaluation.cases.case import as_label, as_text, is_blank, json_or_none
from engine.evaluation.checks.numbers import cell_number
from engine.evaluation.checks.verdict import Attempt, Part, Test, Verdict, verdict

NOT_JSON = "The reply is not a JSON object by itself, so a program could not read it."
MISSING = "(missing)"


def has_fields(value: Any) -> Test:
    wanted = parse_json(value, "The expected fields") if isinstance(value, str) else value
    if not isinstance(wanted, dict) or not wanted:
        raise InputError(f'The expected fields must be an object such as {{"team": "billing"}}, not {quote(value)}.')

    def test(reply: Attempt) -> Verdict:
        found = json_or_none(reply.text)
        parts = compare_fields(found if isinstance(found, dict) else None, wanted)
        wrong = [part.name for part in parts if not part.is_right]
        reason = f"Wrong: {listed(wrong)}." if wrong and isinstance(found, dict) else NOT_JSON if wrong else ""
        return Verdict(not wrong, reason, parts)

    return test


def compare_fields(found: Mapping[str, Any] | None, wanted: Mapping[str, Any]) -> tuple[Part, ...]:
    given = found or {}
    return tuple(
        Part(
            name,
            as_text(value),
            as_text(given[name]) if name in given else MISSING,
            found is not None and covers(given.get(name), value),
        )
        for name, value in wanted.items()
    )


def covers(found: Any, wanted: Any) -> bool:
    """Returns whether the JSON value `found` has all of `wanted`, which may be a cell's text, such as `$1,450.00`."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(covers(found.get(key), part) for key, part in wanted.items())
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(covers, found, wanted))
    if is_blank(wanted) or is_blank(found):
        return is_blank(found) and (is_blank(wanted) or wanted == "null")
    if isinstance(wanted, str) and isinstance(found, dict | list):
        return isinstance(parsed := json_or_none(wanted), dict | list) and covers(found, parsed)
    if (number := cell_number(wanted)) is not None and not is_code(wanted):
        return cell_number(found) == number
    return as_label(as_text(found)) == as_label(as_text(wanted))


def is_code(cell: object) -> bool:
    """Returns whether digits are a code, such as 01067 or +4930123, which a number would not keep."""
    return isinstance(cell, str) and bool(re.match(r"\s*(0\d|\+)", cell))


def fits_schema(value: object) -> Test:
    source = "The check's schema"
    schema: Any = as_schema(parse_json(value, source) if isinstance(value, str) else value, source)
    if not isinstance(schema, dict):
        raise InputError(f'The check needs a JSON schema such as {{"type": "object"}}, not {quote(schema)}.')
    try:
        validator = jsonschema_rs.validator_for(schema, retriever=_refuse_download, validate_formats=False)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise InputError(f"The check's schema is invalid: {str(error).splitlines()[0]}. Correct it.") from None

    def test(reply: Attempt) -> Verdict:
        if is_sketch(schema):  # It is refused only here, so that an experiment that was saved with it still opens.
            remedy = f"Write it as {json.dumps(schema_for(schema), ensure_ascii=False)}."
            raise InputError(f"The check's schema has no keyword such as type, so any JSON would fit. {remedy}")
        try:
            problem = next(validator.iter_errors(json.loads(reply.text)), None)
        except (ValueError, RecursionError):
            return Verdict(False, "The reply is not JSON by itself.")
        return verdict(problem is None, f"The reply does not fit the schema: {problem and problem.message[:200]}.")

    return test


def _refuse_download(address: str) -> NoReturn:
    raise ValueError("external references are never downloaded, so copy the referenced schema into this one")
