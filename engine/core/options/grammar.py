"""A JSON schema or a regex as a checked llguidance grammar."""

from collections.abc import Callable

from llguidance import LLMatcher

from engine.core.errors import InputError


def schema_grammar(schema: str) -> str:
    # With no white space a model loses its way at the first brace, and with any amount it may never write more.
    spacing = {"whitespace_pattern": r"\n? {1,16}|\n"}
    return _checked("json_schema", lambda: LLMatcher.grammar_from_json_schema(schema, defaults=spacing))  # type: ignore[arg-type]


def regex_grammar(pattern: str) -> str:
    return _checked("regex", lambda: LLMatcher.grammar_from_regex(pattern))


def _checked(option: str, build: Callable[[], str]) -> str:
    try:
        grammar = build()
        fault = LLMatcher.validate_grammar(grammar)
    except ValueError as error:
        fault = str(error)
    if fault:
        # A regex fault draws the pattern over several lines, and then names the cause.
        cause = next((line for line in fault.splitlines() if line.startswith("error:")), fault.splitlines()[0])
        raise InputError(f"{option} cannot be enforced: {cause.removeprefix('error: ')[:200]}. Correct or simplify it.")
    return grammar
