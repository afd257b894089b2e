"""Renders the templates of the exported Python and C#, with only the code that the settings need."""

import inspect
import json
import re
from collections.abc import Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import jinja2

from engine.core.options.framing import columns_in
from engine.core.requests.load_options import PROVIDER_TITLES
from engine.runtime.parity import PROGRAM_ENVIRONMENT
from engine.shipping.answer_types import AnswerTypes, pascal_case, python_literal
from engine.shipping.plan import ExportPlan
from engine.shipping.program_settings import program_settings
from engine.text import nearest

TEMPLATES = Path(__file__).parent / "templates"
DEFAULT_QUESTION = "Why is the sky blue?"
_LINE_LENGTH = 100


class Programs:
    """The exported programs for one plan. A bundle has them as several files, and a snippet as one."""

    def __init__(self, plan: ExportPlan) -> None:
        self.plan = plan

    @cached_property
    def settings(self) -> dict[str, Any]:
        return program_settings(self.plan)

    def snippet(self, language: str) -> str:
        """Returns a whole program in "python" or "csharp", with the settings and the model's path written into it."""
        name = {"python": "python/assistant.py", "csharp": "csharp/Assistant.cs"}[language]
        return self.render(name, model_path=str(self.plan.destination.folder.path))

    def render(self, name: str, **variables: object) -> str:
        """Returns the text of a bundle's file, such as `python/main.py`."""
        plan, runtime = self.plan, self.plan.destination.runtime
        on_cpu = runtime.provider == "cpu"
        known = {
            "settings": self.settings,
            "pictures": plan.pictures,
            "runtime": runtime,
            "changes_provider": plan.destination.changes_provider,
            "environment": {"ORT_DISABLE_TELEMETRY": "1", **(PROGRAM_ENVIRONMENT if on_cpu else {})},
            "types": AnswerTypes(plan.params),
            "columns": columns_in(plan.params.prompt_template),
            "has_beams": plan.params.num_beams > 1,
            "has_alternatives": plan.params.num_return_sequences > 1,
            "is_sampled": plan.is_sampled,
            "default_question": DEFAULT_QUESTION,
            "model_path": "",
            "nearest_source": inspect.getsource(nearest),
        }
        return _templates().get_template(f"{name}.jinja").render(known | variables)


@cache
def _templates() -> jinja2.Environment:
    """The templates use `<% %>` and `<< >>`, since the programs are full of braces."""
    templates = jinja2.Environment(
        *("<%", "%>", "<<", ">>", "<#", "#>"),
        loader=jinja2.FileSystemLoader(TEMPLATES),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # A string in JSON, or a list of them, is C# too.
    templates.filters |= {"python": as_python, "csharp": as_json, "json": as_json, "pascal": pascal_case}
    templates.filters |= {"code": _as_code_span, "markdown": _as_markdown_text, "provider": PROVIDER_TITLES.get}
    return templates


def _as_code_span(text: str) -> str:
    return "`{}`".format(" ".join(text.replace("`", "'").split()))


def _as_markdown_text(text: str) -> str:
    return re.sub(r"[\\`*<\[]", r"\\\g<0>", " ".join(text.split()))


def as_json(value: object, indent: str = "") -> str:
    """Returns JSON that people can read: an entry on each line, unless a whole list or object fits in one."""
    return _laid_out(json.loads(json.dumps(value)), indent, is_python=False)


def as_python(value: object, indent: str = "") -> str:
    """Returns a Python literal in which a long text has a line for each of its own."""
    return _laid_out(json.loads(json.dumps(value)), indent, is_python=True)


def _laid_out(value: Any, indent: str, is_python: bool) -> str:
    inner, room = indent + "    ", _LINE_LENGTH - len(indent)
    if isinstance(value, str) and is_python:
        lines = [python_literal(line) for line in value.splitlines(keepends=True)]
        is_short = len(lines) < 2 or len(value) < room // 2
        return (
            python_literal(value) if is_short else "".join(["(\n", *(f"{inner}{one}\n" for one in lines), indent, ")"])
        )
    if isinstance(value, Mapping):
        items = [f"{_laid_out(key, '', is_python)}: {_laid_out(one, inner, is_python)}" for key, one in value.items()]
    elif isinstance(value, list):
        items = [_laid_out(one, inner, is_python) for one in value]
    elif isinstance(value, str):  # C# would take some unprintable characters for the end of a line.
        return '"{}"'.format("".join(json.dumps(char, ensure_ascii=not char.isprintable())[1:-1] for char in value))
    else:
        return repr(value) if is_python else json.dumps(value)
    opener, closer = "{}" if isinstance(value, Mapping) else "[]"
    if len(line := ", ".join(items)) < room - 20 and "\n" not in line:
        return opener + line + closer
    return f"{opener}\n{inner}" + f",\n{inner}".join(items) + f"{',' if is_python else ''}\n{indent}{closer}"
