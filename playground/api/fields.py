"""A body's model, preset and further fields as params. Whatever cannot be honoured is refused by the caller's name."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import PurePath
from types import MappingProxyType
from typing import Any

from engine import GeneratorParams, InputError
from engine.core.options.params import refuse_conflicts
from engine.core.options.presets import Preset, known_preset, preset_files
from engine.core.options.table import MAX_TOKENS, OPTIONS
from engine.core.parsing.typed_values import quote, suggest
from engine.handle import ModelHandle
from playground.api.bodies import Body
from playground.api.errors import FieldError, UnknownModelError

OUR_NAMES = MappingProxyType(
    {
        **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_new_tokens"),
        "seed": "random_seed",
        "n": "num_samples",
        "chat_template_kwargs": "template_args",
        **dict.fromkeys(("enable_thinking", "think"), "thinking"),
    }
)
# OpenAI's fields that ask for nothing while they have these values.
_IDLE: Mapping[str, object] = MappingProxyType(
    {
        "functions": [],
        "function_call": "none",
        "echo": False,
        "best_of": 1,
        "suffix": "",
        "modalities": ["text"],
        "verbosity": "medium",
        "background": False,
        "top_logprobs": 0,
    }
)
# Clients send these with every call, and need no note on them.
_ASK_FOR_NO_TOOL = (("none", True), ("none", False), ("auto", False))
_STORED = "Nothing is stored here, so send the earlier items in input."
_INSTEAD = MappingProxyType(
    {"previous_response_id": _STORED, "conversation": _STORED, "functions": "Send them as tools."}
)


def require_loaded(name: str, model: ModelHandle) -> None:
    if name not in ("default", model.name, model.options.model, PurePath(model.name).name):
        advice = f"Use {model.name!r}, default, or a preset's name; or open that model on the page."
        raise UnknownModelError("model", f"The model {quote(name)} is not loaded. {advice}")


def preset_names(usual: Preset) -> list[str]:
    return list(dict.fromkeys([*preset_files(), usual.name]))


def read_params(body: Body, fields: Mapping[str, Any], model: ModelHandle, usual: Preset) -> GeneratorParams:
    """`fields` are the body's undeclared ones, and any that stand for an option."""
    overrides: dict[str, Any] = {}
    for field, given in fields.items():
        if field in _IDLE and given == _IDLE[field]:
            continue
        with about(field):
            name, value = _option(field, given)
            if overrides.setdefault(name, value) != value:
                raise InputError(f"{field} and another field both set {name}. Leave one out.")
    params = model.folder.with_model_defaults(GeneratorParams(_preset(body, model, usual), **overrides))
    if not params.tools and (params.tool_choice, params.parallel_tool_calls) in _ASK_FOR_NO_TOOL:
        params = params.replace(tool_choice="auto", parallel_tool_calls=True)
    if params.num_beams > 1 and "n" in fields:
        params = params.replace(num_return_sequences=params.num_samples, num_samples=1)
    refuse_conflicts(params)
    return params


@contextmanager
def about(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error)) from None


def _preset(body: Body, model: ModelHandle, usual: Preset) -> Preset:
    """A client that cannot send extra fields names the preset as its model."""
    name, preset = body.model, body.preset
    if name != model.name and name in preset_names(usual):
        name, preset = "default", preset or name
    require_loaded(name, model)
    with about("preset"):
        return usual if preset in ("", usual.name) else known_preset(preset)


def _option(field: str, given: Any) -> tuple[str, Any]:
    name = "json_schema" if field in ("response_format", "text") else OUR_NAMES.get(field, field)
    if name not in OPTIONS:
        advice = "" if field in _IDLE else suggest(field, [*OPTIONS, *OUR_NAMES])
        remedy = _INSTEAD.get(field, "Leave it out.")
        raise InputError(f"The field {quote(field)} is not supported here.{advice} {remedy}")
    value = _schema(given) if name == "json_schema" != field else _ours(name, given)
    try:
        return name, OPTIONS[name].read(value)
    except InputError as error:
        raise InputError(str(error).replace(name, field)) from None


def _ours(name: str, given: Any) -> object:
    match name, given:
        case "max_new_tokens", -1:
            return MAX_TOKENS
        case "top_k", -1:
            return 0
        case "stop", str():  # Itself, even where it looks like a JSON list.
            return [given]
        case "tool_choice", {"type": "function", "function": {"name": str(tool)}} | {
            "type": "function",
            "name": str(tool),
        }:
            return tool
        case "tool_choice", "any":
            return "required"
        case "tool_choice", dict():
            raise InputError(
                "tool_choice must be auto, none, required or one function. Send only the tools that it may call."
            )
        case "thinking", {"type": "enabled" | "disabled" as kind, **more}:
            return kind == "enabled" and more.get("budget_tokens", True)
    return given


def _schema(given: object) -> object:
    match given:
        case {"type": "text"}:
            return ""
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}} | {
            "type": "json_schema",
            "schema": dict(schema),
        }:
            return schema
    raise InputError("The format must have the type text, json_object, or json_schema with a schema.")
