"""Reads YAML presets and experiment files. Typos in spacing are corrected only if a file is invalid as written."""

import json
import re
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

from engine.core.errors import InputError
from engine.core.notices import Notice
from engine.core.parsing.text_files import parse_json, read_text, require_content, strip_code_fence
from engine.core.parsing.typed_values import PlainScalar, normalise_name
from engine.core.parsing.validation import LineNumberedDict

T = TypeVar("T")
_SYNTAX_HINT = "Write one `name: value` on each line, with a space after the colon"
_MAX_NODES_FROM_ALIASES = 50_000
_JSON_START = re.compile(r"(\s|//.*\n|#.*\n|/\*[\s\S]*?\*/)*+\{")
# Matches one line, or several if a quoted string begins on the first and continues on the next.
_LINE = re.compile(
    r"""(?P<indent>[ \t\xa0]*+)(?P<dash>-[ \t\xa0]++)?(?:(?P<key>\w[\w -]*+)[\t\xa0]*+(?P<sign>[:=][ \t\xa0]*+))?
    (?P<quoted>"(?:[^"\\]|\\[\s\S])*+"?|'(?:[^']|'')*+'?)?(?P<rest>.*)\n?""",
    re.VERBOSE,
)


def read_yaml_file(
    path: Path, max_bytes: int, names: Collection[str], check: Callable[[Any], T], notices: list[Notice]
) -> T:
    """Parses a YAML or JSON file and returns `check(content)`. `check` raises InputError if the content is invalid.

    `names` are the keys that the file may have, by which typos such as `top_k = 3` are recognised.
    """
    text = read_text(path, max_bytes)
    require_content(text, path)
    looks_like_json = _JSON_START.match(strip_code_fence(text))
    if looks_like_json and (path.suffix.lower() == ".json" or _is_strict_json(text)):
        return check(parse_json(text, path, notices))
    try:
        return check(parse_yaml(text, path))
    except InputError:
        if looks_like_json:
            return check(parse_json(text, path, notices))
        corrected = _correct_spacing(strip_code_fence(text), {normalise_name(name) for name in names})
        if corrected.split("\n") == [line.rstrip(" ") for line in text.split("\n")]:
            raise
    return check(parse_yaml(corrected, path))


def _is_strict_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return json.loads(text) is not None
    return False


class _DeferredTypeLoader(yaml.SafeLoader):
    """A YAML loader that keeps unquoted values as text (PlainScalar), as `no` or `10:30` may be meant as text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return super().construct_object(node, deep=True)
        scalar = PlainScalar(node.value)
        with suppress(ValueError, yaml.constructor.ConstructorError):
            scalar.yaml_value = super().construct_object(node)
        return scalar

    def construct_numbered_dict(self, node: yaml.MappingNode) -> LineNumberedDict:
        direct_pairs, mapping = {id(pair) for pair in node.value}, LineNumberedDict()
        mapping.lines, direct_keys = {}, set[Hashable]()
        self.flatten_mapping(node)
        for pair in node.value:
            key, value = pair
            name, content = str(key.value), self.construct_object(value)
            content = None if value.tag == "tag:yaml.org,2002:null" else content
            if not isinstance(key, yaml.ScalarNode):
                problem = "a key must be plain text. Put quotes around braces"
                raise _UnsupportedYaml(problem=problem, problem_mark=key.start_mark)
            if name in direct_keys and mapping[name] != content:
                problem = f"{name} is set twice, to different values. Remove one of them"
                raise _UnsupportedYaml(problem=problem, problem_mark=key.start_mark)
            if id(pair) in direct_pairs:  # A key merged in with `<<` may be overridden.
                direct_keys.add(name)
            mapping[name], mapping.lines[name] = content, key.start_mark.line + 1
        return mapping


_DeferredTypeLoader.add_constructor("tag:yaml.org,2002:map", _DeferredTypeLoader.construct_numbered_dict)


class _UnsupportedYaml(yaml.MarkedYAMLError):
    """An error for YAML that is syntactically valid but not accepted here, such as a repeated key."""


def parse_yaml(text: str, source: object) -> Any:
    """Parses a YAML mapping exactly as it is written, with unquoted values kept as text. Errors name `source`."""
    try:
        roots = [root for root in yaml.compose_all(text, _DeferredTypeLoader) if root.tag != "tag:yaml.org,2002:null"]
        if len(roots) > 1:
            raise InputError(f"{source} contains several YAML documents. Remove the `---` lines between them.")
        if not roots:
            return {}
        if not isinstance(roots[0], yaml.MappingNode):
            start = roots[0].start_mark
            raise _UnsupportedYaml(problem=f"this is not a list of options. {_SYNTAX_HINT}", problem_mark=start)
        if _expanded_size(roots[0]) > len(text) + _MAX_NODES_FROM_ALIASES:
            raise InputError(f"{source} is too large once its YAML aliases are expanded. Write it without aliases.")
        return _DeferredTypeLoader("").construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        mark = (error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None) or error.problem_mark
        invalid = f"this is not valid YAML ({error.problem}). {_SYNTAX_HINT}. Put quotes around text with a colon in it"
        problem = error.problem if isinstance(error, _UnsupportedYaml) else invalid
        raise InputError(f"{source}, line {mark.line + 1 if mark else 1}: {problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{source} contains characters that are not text. Save it as plain UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply, or has an alias inside itself. {_SYNTAX_HINT}.") from None
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML raises these for values like `!!int "x"`.
        raise InputError(f"{source}: a value has an invalid YAML tag or escape ({error}). Correct it.") from None


def _expanded_size(root: yaml.Node) -> int:
    """Returns the number of nodes that the document would have with all its aliases expanded."""

    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        return 1 + sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 1

    return size(root)


def _correct_spacing(text: str, names: Collection[str]) -> str:
    """Returns YAML with tabs, no-break spaces, `top_k:3` and `top_k = 3` corrected, except in quoted or block text."""
    lines, key_indent, text_indent = list[str](), -1, ""
    at = 0
    while at < len(text) and (found := _LINE.match(text, at)):
        indent, width = found["indent"], len(found["indent"].expandtabs(2))
        end = text.find("\n", at) + 1 or len(text)
        if key_indent >= 0 and (width > key_indent or not text[at:end].strip()):
            line, at = text[at:end], end
            text_indent = text_indent or (indent if line.strip() else "")
            inside = text_indent and line.startswith(text_indent)
            lines.append(" " * (key_indent + 2) + line.removeprefix(text_indent) if inside else line)
            continue
        key, sign, quoted, at = found["key"] or "", found["sign"] or "", found["quoted"] or "", found.end()
        if (sign.startswith(":") and len(sign) > 1) or (normalise_name(key) in names and not found["dash"]):
            key, sign = key.rstrip(), ": "
        rest = found["rest"].rstrip(" \t\xa0").replace("\t#", " #")
        rest = re.sub(r"(?<!\t)\t+(?= #)", "", rest)
        line = f"{' ' * width}{'- ' if found['dash'] else ''}{key}{sign}{quoted}{rest}"
        lines.append(line.rstrip(" ") + ("\n" if found[0].endswith("\n") else ""))
        opens_block_text = (sign or found["dash"]) and not quoted and re.fullmatch(r"[|>][+-]?( +#.*)?", rest)
        key_indent, text_indent = (width if opens_block_text else -1), ""
    return "".join(lines)
