"""A preset or a sweep file, read by PyYAML. Slips of typing are mended only in a file that cannot be read as it is."""

import json
import re
from collections.abc import Callable, Collection, Hashable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import yaml

from engine.core.errors import InputError
from engine.core.parsing.text_files import parse_json, read_text, require_content, without_fence
from engine.core.parsing.typed_values import Bare, normalise_name
from engine.core.parsing.validation import Lines

T = TypeVar("T")
_SHAPE = "Write one `name: value` on each line, with a space after the colon."
_MOST_NODES_FROM_ALIASES = 50_000
_JSON_START = re.compile(r"(\s|//.*\n|#.*\n|/\*[\s\S]*?\*/)*+\{")
# A line, with the further lines of a quoted text that begins on it.
_LINE = re.compile(
    r"""(?P<indent>[ \t\xa0]*+)(?P<dash>-[ \t\xa0]++)?(?:(?P<key>\w[\w -]*+)[\t\xa0]*+(?P<sign>[:=][ \t\xa0]*+))?
    (?P<quoted>"(?:[^"\\]|\\[\s\S])*+"?|'(?:[^']|'')*+'?)?(?P<rest>.*)\n?""",
    re.VERBOSE,
)


def read_yaml_file(
    path: Path, max_bytes: int, names: Collection[str], check: Callable[[Any], T], notes: list[str]
) -> T:
    """`check` makes the result, or refuses the content. `names` are the keys that the file may have."""
    text = read_text(path, max_bytes, notes)
    require_content(text, path)
    looks_like_json = _JSON_START.match(without_fence(text))
    if looks_like_json and (path.suffix.lower() == ".json" or _is_strict_json(text)):
        return check(parse_json(text, path, notes))
    try:
        return check(_load(text, path))
    except InputError:
        if looks_like_json:
            return check(parse_json(text, path, notes))
        mended = _with_plain_spacing(without_fence(text), {normalise_name(name) for name in names})
        if mended.split("\n") == [line.rstrip(" ") for line in text.split("\n")]:
            raise
    return check(_load(mended, path))


def _is_strict_json(text: str) -> bool:
    with suppress(ValueError, RecursionError):
        return json.loads(text) is not None
    return False


class _Loader(yaml.SafeLoader):
    """Leaves the type of a scalar without quotes to whoever takes it: `no` and `10:30` may well be text."""

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return super().construct_object(node, deep=True)
        bare = Bare(node.value)
        with suppress(ValueError, yaml.constructor.ConstructorError):
            bare.meaning = super().construct_object(node)
        return bare

    def construct_lines(self, node: yaml.MappingNode) -> Lines:
        own, mapping = {id(pair) for pair in node.value}, Lines()
        mapping.lines, taken = {}, set[Hashable]()
        self.flatten_mapping(node)
        for pair in node.value:
            key, value = pair
            name, given = str(key.value), self.construct_object(value)
            given = None if value.tag == "tag:yaml.org,2002:null" else given
            if not isinstance(key, yaml.ScalarNode):
                raise _Refusal(
                    problem="a key must be plain text. Put quotes around braces", problem_mark=key.start_mark
                )
            if name in taken and mapping[name] != given:
                problem = f"{name} is set twice, to different values. Remove one of them"
                raise _Refusal(problem=problem, problem_mark=key.start_mark)
            taken |= {name} if id(pair) in own else set()
            mapping[name], mapping.lines[name] = given, key.start_mark.line + 1
        return mapping


_Loader.add_constructor("tag:yaml.org,2002:map", _Loader.construct_lines)


class _Refusal(yaml.MarkedYAMLError):
    """Of something that YAML's syntax allows."""


def _load(text: str, source: object) -> Any:
    try:
        roots = [root for root in yaml.compose_all(text, _Loader) if root.tag != "tag:yaml.org,2002:null"]
        if roots[1:]:
            raise InputError(f"{source} holds several YAML documents. Remove the `---` lines between them.")
        if not roots:
            return {}
        if not isinstance(roots[0], yaml.MappingNode):
            raise _Refusal(problem=f"this is not a list of options. {_SHAPE[:-1]}", problem_mark=roots[0].start_mark)
        if _expanded_size(roots[0]) > len(text) + _MOST_NODES_FROM_ALIASES:
            raise InputError(f"{source} grows too large through its aliases. Write it out without them.")
        return _Loader("").construct_document(roots[0])
    except yaml.MarkedYAMLError as error:
        mark = (error.context_mark if isinstance(error, yaml.scanner.ScannerError) else None) or error.problem_mark
        invalid = f"this is not valid YAML ({error.problem}). {_SHAPE} Put quotes around text that holds a colon"
        problem = error.problem if isinstance(error, _Refusal) else invalid
        raise InputError(f"{source}, line {mark.line + 1 if mark else 1}: {problem}.") from None
    except yaml.YAMLError:
        raise InputError(f"{source} holds characters that are not text. Save it as plain UTF-8.") from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply, or without end through its aliases. {_SHAPE}") from None
    except InputError:
        raise
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML's own, for such as `!!int "x"`.
        raise InputError(f"{source}: a value does not fit its tag or escape ({error}). Correct it.") from None


def _expanded_size(root: yaml.Node) -> int:
    @cache
    def size(node: yaml.Node) -> int:
        if isinstance(node, yaml.MappingNode):
            return 1 + sum(size(key) + size(value) for key, value in node.value)
        return 1 + sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 1

    return size(root)


def _with_plain_spacing(text: str, names: Collection[str]) -> str:
    """Mends tabs, no-break spaces, `top_k:3` and `top_k = 3`, but not inside quotes or block text."""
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
        if (sign.startswith(":") and sign[1:]) or (normalise_name(key) in names and not found["dash"]):
            key, sign = key.rstrip(), ": "
        rest = found["rest"].rstrip(" \t\xa0").replace("\t#", " #")
        rest = re.sub(r"(?<!\t)\t+(?= #)", "", rest)
        line = f"{' ' * width}{'- ' if found['dash'] else ''}{key}{sign}{quoted}{rest}"
        lines.append(line.rstrip(" ") + "\n" * found[0].endswith("\n"))
        opens_block_text = (sign or found["dash"]) and not quoted and re.fullmatch(r"[|>][+-]?( +#.*)?", rest)
        key_indent, text_indent = (width if opens_block_text else -1), ""
    return "".join(lines)
