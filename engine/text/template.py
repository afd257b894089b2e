"""A model's chat template. It comes with a download, so it is rendered in a sandbox."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser

from engine.core.errors import InputError
from engine.core.textfiles import MAX_CONFIG_BYTES, read_json_object, read_text
from engine.text.sandbox import BoundedSandbox, require_small, time_limit


class ChatTemplate:
    def __init__(self, source: str, named_tokens: Mapping[str, str]) -> None:
        sandbox = BoundedSandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag]
        )
        sandbox.filters["tojson"] = lambda value, **style: json.dumps(value, **{"ensure_ascii": False, **style})
        sandbox.globals.update(named_tokens, raise_exception=_refuse, strftime_now=_format_now)
        try:
            with time_limit():
                self._template = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise InputError(
                f"The model's chat template is broken at line {error.lineno}: {error.message} "
                "Restore it from the model's source."
            ) from None
        except (jinja2.TemplateError, RecursionError) as error:
            raise InputError(
                f"The model's chat template is unusable: {error}. Restore it from the model's source."
            ) from None

    def render(self, messages: Sequence[Mapping[str, Any]]) -> str:
        parts, size = [], 0
        try:
            with time_limit():
                for part in self._template.generate(messages=messages, add_generation_prompt=True):
                    parts.append(part)
                    require_small(size := size + len(part))
            return "".join(parts)
        except Exception as error:  # A template is a program, and can fail in any way.
            raise InputError(
                f"The model's chat template refused this chat: {error}. Start a new chat, or use raw mode."
            ) from None

    def takes_system_prompt(self) -> bool:
        """Some templates refuse the system role, and early Phi-3 ones drop it without a word."""
        probe = [{"role": "system", "content": "system-probe"}, {"role": "user", "content": "Hi"}]
        try:
            return "system-probe" in self.render(probe)
        except InputError:
            return False


def load_template(folder: Path) -> ChatTemplate | None:
    config = read_json_object(folder / "tokenizer_config.json", optional=True)
    if (folder / "chat_template.jinja").is_file():
        source: Any = read_text(folder / "chat_template.jinja", MAX_CONFIG_BYTES)
    else:
        source = (read_json_object(folder / "chat_template.json", optional=True) or config).get("chat_template")
    if isinstance(source, list):
        source = next((named.get("template") for named in source if named.get("name") == "default"), None)
    if not source:
        return None
    declared = read_json_object(folder / "special_tokens_map.json", optional=True) | config
    tokens = {name: token for name, token in declared.items() if name.endswith("_token")}
    contents = {name: token.get("content") if isinstance(token, dict) else token for name, token in tokens.items()}
    return ChatTemplate(str(source), {name: text for name, text in contents.items() if isinstance(text, str)})


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and changes nothing in a prompt."""

    tags = {"generation"}  # noqa: RUF012 - Jinja's own declaration

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _format_now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
