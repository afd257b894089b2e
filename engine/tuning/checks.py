"""The user's own test of a reply."""

import json
import re
import unicodedata
from collections.abc import Callable

from engine.core.errors import InputError
from engine.core.spelling import quote, squash
from engine.core.textfiles import parse_json

CHECKS = ("contains", "regex", "json_schema")
Check = Callable[[str], bool]


def make_check(kind: str, given: object) -> Check:
    if squash(kind) == "contains":
        return lambda text: _folded(str(given)) in _folded(text)
    if squash(kind) == "regex":
        try:
            pattern = re.compile(str(given))
        except re.error as error:
            raise InputError(f"The check's regex is broken: {error}. Correct it.") from None
        return lambda text: pattern.search(text) is not None
    if squash(kind) == "jsonschema":
        return _schema_check(parse_json(given, "The check's schema") if isinstance(given, str) else given)
    raise InputError(f"There is no check {quote(kind)}. Use one of {', '.join(CHECKS)}.")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _schema_check(schema: object) -> Check:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    if not isinstance(schema, dict):
        raise InputError(f'The check needs a JSON schema such as {{"type": "object"}}, not {quote(schema)}.')
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    try:
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise InputError(f"The check's schema is broken: {error.message}. Correct it.") from None
    # An empty registry, since the default one fetches a $ref from the web.
    validator = kind(schema, registry=Registry())

    def check(text: str) -> bool:
        try:
            return bool(validator.is_valid(json.loads(text)))
        except (ValueError, RecursionError):
            return False
        except Unresolvable as error:
            raise InputError(
                f"The check's schema refers to {error.ref}, which it does not hold. Copy that in."
            ) from None

    return check
