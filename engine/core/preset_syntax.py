"""A preset's text as entries. Values stay text, since only the option knows whether `no` or `1e-5` is text."""

import itertools
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import yaml

from engine.core.errors import InputError
from engine.core.spelling import squash
from engine.core.textfiles import document, parse_json

_SHAPE = "Write one `option: value` on each line, with a space after the colon."
# The other top-level blocks of a genai_config.json.
_NOT_SETTINGS = {"model", "engine", "speculative"}
_MAX_NESTING = 40
_MAX_NODES = 50_000


class Entry(NamedTuple):
    name: str
    value: object
    place: str


def read_entries(text: str, source: object) -> list[Entry]:
    """The settings at the top level and under `search`. An empty value sets nothing."""
    text = document(text, source)
    if re.match(r"(\s|//.*\n|#.*\n|/\*[\s\S]*?\*/)*+\{\s*[\"'“/#]", text):
        entries = _json_entries(parse_json(text, source), source)
    else:
        entries = _yaml_entries(_compose(text, source), source)
    return [entry for entry in entries if entry.value is not None]


def _json_entries(mapping: dict[str, object], source: object) -> Iterator[Entry]:
    for name, value in mapping.items():
        if squash(name) == "search" and isinstance(value, dict):
            yield from _json_entries(value, source)
        elif not (name in _NOT_SETTINGS and isinstance(value, dict)):
            yield Entry(name, value, str(source))


def _compose(text: str, source: object) -> yaml.Node | None:
    # Composing never expands aliases, so a file built to explode costs no more than its size.
    try:
        documents = _documents(_with_plain_spacing(text), source)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None
        mark = mark or error.problem_mark
        raise InputError(
            f"{source}, line {mark.line + 1 if mark else 1}: this is not valid YAML ({error.problem}). "
            f"{_SHAPE} Put quotes around text that holds a colon."
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{source} holds characters that are not text. Save it as plain UTF-8.") from None
    if len(documents) > 1:
        raise InputError(f"{source} holds several YAML documents. Remove the `---` lines between them.")
    return documents[0] if documents else None


def _documents(text: str, source: object) -> list[yaml.Node]:
    depth = 0
    for event in yaml.parse(text, yaml.SafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING:
            raise InputError(f"{source} is nested too deeply for a preset. {_SHAPE}")
    return [node for node in yaml.compose_all(text, yaml.SafeLoader) if not _is_null(node)]


def _with_plain_spacing(text: str) -> str:
    """Mends the tabs and no-break spaces around keys that YAML forbids, but not those inside block text."""
    lines: list[str] = []
    key_indent: int | None = None
    text_indent = ""
    for line in text.split("\n"):
        body = line.lstrip(" \t\xa0")
        indent = line[: len(line) - len(body)]
        if key_indent is not None and (not body or len(indent.expandtabs(2)) > key_indent):
            text_indent = text_indent or (indent if body else "")
            inside = text_indent and line.startswith(text_indent)
            lines.append(" " * (key_indent + 2) + line.removeprefix(text_indent) if inside else line)
            continue
        body = re.sub(r"^([\w -]+?)[ \t\xa0]*:[ \t\xa0]+", r"\1: ", body.rstrip(" \t\xa0"))
        body = re.sub(r"^([\w-]+)\s*(?::|=\s*)(?=[\d.-]|true$|false$)", r"\1: ", body)
        body = re.sub(r"^-[\t\xa0]+", "- ", re.sub(r"\t+#", " #", body))
        width = len(indent.expandtabs(2))
        lines.append(" " * width + body)
        opens_block_text = re.search(r"(:|^-) [|>][+-]?( +#.*)?$", body)
        key_indent, text_indent = (width if opens_block_text else None), ""
    return "\n".join(lines)


def _yaml_entries(root: yaml.Node | None, source: object, nested: bool = False) -> Iterator[Entry]:
    if root is None:
        return
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{source}, line {root.start_mark.line + 1}: this is not a list of options. {_SHAPE}")
    for key, node in root.value:
        place = f"{source}, line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{place}: this is not an option's name. {_SHAPE}")
        if isinstance(node, yaml.MappingNode) and not nested and squash(key.value) == "search":
            yield from _yaml_entries(node, source, nested=True)
        elif not (isinstance(node, yaml.MappingNode) and key.value in _NOT_SETTINGS):
            yield Entry(key.value, _yaml_value(node, place), place)


def _yaml_value(node: yaml.Node, place: str) -> object:
    if isinstance(node, yaml.ScalarNode):
        return None if _is_null(node) else node.value
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    if isinstance(node, yaml.MappingNode):
        return _as_json(node, place, itertools.count())
    raise InputError(f"{place}: a value must be a number, a text or a list of texts. Quote text that holds a colon.")


def _as_json(node: yaml.Node, place: str, visited: Iterator[int], depth: int = 0) -> object:
    """Inside a mapping, such as a schema, JSON's own spellings decide what is a number."""
    if next(visited) > _MAX_NODES or depth > _MAX_NESTING:
        raise InputError(f"{place}: this value grows too large through its aliases. Write it out without them.")
    if isinstance(node, yaml.SequenceNode):
        return [_as_json(item, place, visited, depth + 1) for item in node.value]
    if isinstance(node, yaml.MappingNode):
        if not all(isinstance(key, yaml.ScalarNode) for key, _ in node.value):
            raise InputError(f"{place}: a key must be plain text. Put quotes around text that holds braces.")
        return {key.value: _as_json(value, place, visited, depth + 1) for key, value in node.value}
    if isinstance(node, yaml.ScalarNode) and not node.style:
        with suppress(ValueError):
            return json.loads(node.value.lower())
    return node.value


def _is_null(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"
