"""Loads and renders a model's chat template. A template is downloaded code, so it runs in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn

import jinja2
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.nodes import Name, Node
from jinja2.parser import Parser

from engine.core.errors import InputError
from engine.core.parsing.text_files import MAX_CONFIG_BYTES, read_text
from engine.core.parsing.validation import Section
from engine.text.sandbox import BoundedSandbox, require_small, time_limit

_TRANSFORMERS_DEFAULTS = MappingProxyType({"add_generation_prompt": True, "tools": None, "documents": None})
_NO_ARGUMENTS: Mapping[str, Any] = MappingProxyType({})


class RunawayTemplateError(InputError):
    """A chat template broke a sandbox rule, such as the time limit, so retrying with merged messages is pointless."""


class _NamedTemplate(Section):
    name: str = ""
    template: str = ""


class _TokenizerConfig(Section):
    """The chat templates and special tokens in tokenizer_config.json, or in a similar file beside it."""

    chat_template: str | list[_NamedTemplate] = ""

    def source(self, name: str) -> str:
        if isinstance(self.chat_template, str):
            return self.chat_template if name == "default" else ""
        return next((named.template for named in self.chat_template if named.name == name), "")

    @property
    def named_tokens(self) -> dict[str, str]:
        tokens = {name: token for name, token in self.others.items() if name.endswith("_token")}
        contents = {name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()}
        return {name: text for name, text in contents.items() if isinstance(text, str)}


class ChatTemplate:
    """A compiled Jinja chat template. If it is broken, `error` says why, and `render` raises that as InputError."""

    def __init__(self, source: str, named_tokens: Mapping[str, str], is_option: bool = False) -> None:
        self.title = "The option chat_template" if is_option else "The model's chat template"
        self.source, self.error, self.variables = source, "", set[str]()
        remedy = "Correct or clear it." if is_option else "Restore it from the model's source, or set chat_template."
        sandbox = BoundedSandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        sandbox.filters["tojson"] = lambda value, **style: json.dumps(value, **{"ensure_ascii": False, **style})
        sandbox.globals.update(named_tokens, raise_exception=_refuse)
        sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
        try:
            tree = sandbox.parse_with_limits(source)
            self.variables = {name.name for name in tree.find_all(Name)}
            self._template = sandbox.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            self.error = f"{self.title} is broken at line {error.lineno}: {str(error.message).rstrip('.')}. {remedy}"
        except (jinja2.TemplateError, RecursionError, SyntaxError, ValueError, MemoryError) as error:
            self.error = f"{self.title} is unusable: {error}. {remedy}"

    def render(self, messages: Sequence[Mapping[str, Any]], arguments: Mapping[str, Any] = _NO_ARGUMENTS) -> str:
        if self.error:
            raise InputError(self.error)
        parts, size = [], 0
        try:
            with time_limit(len(messages)):
                for part in self._template.generate({**_TRANSFORMERS_DEFAULTS, **arguments, "messages": messages}):
                    parts.append(part)
                    size += len(part)
                    require_small(size)
            return "".join(parts)
        except Exception as error:  # A template is a program, and can fail in any way.
            kind = RunawayTemplateError if isinstance(error, SecurityError) else InputError
            raise kind(f"{self.title} refused this chat: {error}. Start a new chat, or turn on raw.") from None


def load_template(folder: Path, custom: str = "", name: str = "default") -> ChatTemplate | None:
    """Returns the user's `custom` template if there is one, else the folder's template called `name`, else None."""
    special, config, template_json = (
        _TokenizerConfig.from_file(folder / file_name, optional=True)
        for file_name in ("special_tokens_map.json", "tokenizer_config.json", "chat_template.json")
    )
    file = folder / ("chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja")
    if custom:
        source = custom
    elif file.is_file():
        source = read_text(file, MAX_CONFIG_BYTES)
    else:
        source = template_json.source(name) or config.source(name)
    return ChatTemplate(source, special.named_tokens | config.named_tokens, bool(custom)) if source else None


class _GenerationTag(Extension):
    """Accepts the `{% generation %}` tag, which marks text for training and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012 - Jinja's own declaration

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
