"""Turns a request's model, preset and option fields into `GeneratorParams`. Errors use the client's field names."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from engine import GeneratorParams, InputError
from engine.core.options.inertness import unenforced_rules
from engine.core.options.params import refuse_conflicts
from engine.core.options.presets import Preset, known_preset, preset_files
from engine.core.options.table import MAX_TOKENS, OPTIONS
from engine.core.parsing.typed_values import quote
from engine.handle import ModelHandle
from playground.api.bodies import Body
from playground.api.errors import UnknownModelError, blaming_field
from playground.api.tools import strict_flags, with_plain_tools
from playground.api.unsupported import has_no_effect, refuse_extra_fields, unsupported_field

OPTION_ALIASES = {
    **dict.fromkeys(("max_tokens", "max_completion_tokens", "max_output_tokens"), "max_new_tokens"),
    "seed": "random_seed",
    "n": "num_samples",
    "chat_template_kwargs": "template_args",
    **dict.fromkeys(("enable_thinking", "think"), "thinking"),
}
# Clients send these values of (tool_choice, parallel_tool_calls) even without tools, which should not cause a notice.
_NO_OP_TOOL_SETTINGS = (("none", True), ("none", False), ("auto", False))


def require_loaded(name: str, model: ModelHandle) -> None:
    if name not in ("default", model.name, model.options.model, PurePath(model.name).name):
        advice = f"Set model to {model.name!r}, default or a preset's name, or open the model on the Models tab."
        raise UnknownModelError("model", f"The model {quote(name)} is not loaded. {advice}")


def preset_names(default_preset: Preset) -> list[str]:
    return list(dict.fromkeys([*preset_files(), default_preset.name]))


def read_params(body: Body, fields: Mapping[str, Any], model: ModelHandle, default_preset: Preset) -> GeneratorParams:
    """Returns an API call's generation settings: its preset, overridden by the request's option values in `fields`."""
    overrides: dict[str, Any] = {}
    with blaming_field("prompt_cache_options"):
        refuse_extra_fields("prompt_cache_options", body.prompt_cache_options.extra_fields)
    for field, raw in with_plain_tools(fields).items():
        if has_no_effect(field, raw):
            continue
        with blaming_field(field):
            name, value = _read_option(field, raw)
            if overrides.setdefault(name, value) != value:
                raise InputError(f"{field} and another field both set {name}. Leave one out.")
    params = model.folder.with_model_defaults(GeneratorParams(_choose_preset(body, model, default_preset), **overrides))
    if not params.tools and (params.tool_choice, params.parallel_tool_calls) in _NO_OP_TOOL_SETTINGS:
        params = params.replace(tool_choice="auto", parallel_tool_calls=True)
    if params.num_beams > 1 and "n" in fields:
        params = params.replace(num_return_sequences=params.num_samples, num_samples=1)
    unenforced = unenforced_rules(params).keys()
    if unenforced and unenforced <= _best_effort_schemas(fields) and "allow_partial_schema" not in fields:
        params = params.replace(allow_partial_schema=True)
    refuse_conflicts(params)
    return params


def _best_effort_schemas(fields: Mapping[str, Any]) -> set[str]:
    """Returns the names of the tools that were sent without `strict`, and "" if the response format was.

    In OpenAI's API, only a strict schema is a promise.
    """
    names = {name for name, is_strict in strict_flags(fields.get("tools")).items() if not is_strict}
    for wrapper in (fields[name] for name in ("response_format", "text") if name in fields):
        if not (
            wrapper.get("strict") or (isinstance(inner := wrapper.get("json_schema"), dict) and inner.get("strict"))
        ):
            names.add("")
    return names


def _choose_preset(body: Body, model: ModelHandle, default_preset: Preset) -> Preset:
    """Returns the preset that an API call names in `preset` or, for clients that lack that field, in `model`."""
    name, preset = body.model, body.preset
    if name != model.name and name in preset_names(default_preset):
        name, preset = "default", preset or name
    require_loaded(name, model)
    with blaming_field("preset"):
        return default_preset if preset in ("", default_preset.name) else known_preset(preset)


def _read_option(field: str, raw: Any) -> tuple[str, Any]:
    is_format = field in ("response_format", "text")
    name = "json_schema" if is_format else OPTION_ALIASES.get(field, field)
    if name not in OPTIONS:
        raise unsupported_field(field, [*OPTIONS, *OPTION_ALIASES])
    value = _schema_of_format(raw) if is_format else _translate_value(name, raw)
    try:
        return name, OPTIONS[name].read(value)
    except InputError as error:
        raise InputError(str(error).replace(name, "text.format" if field == "text" else field)) from None


def _translate_value(name: str, raw: Any) -> object:
    """Converts a value written for another server's API, such as top_k=-1, to the form that option `name` takes."""
    match name, raw:
        case "max_new_tokens", -1:
            return MAX_TOKENS
        case "top_k", -1:
            return 0
        case "stop", str():  # A string is one stop text, even if it looks like a JSON list.
            return [raw]
        case "random_seed", int() if raw < -1:  # OpenAI's seeds are signed. The result also fits onnxruntime-genai.
            return raw % 2**31
        case "thinking", {"type": "enabled" | "disabled" as kind, **more}:
            return more.get("budget_tokens", True) if kind == "enabled" else False
    return raw


def _schema_of_format(raw: object) -> object:
    match raw:
        case {"type": "text"}:
            return ""
        case {"type": "json_object"}:
            return {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            return schema
        case {"type": "json_schema", "schema": dict(schema)}:
            return schema
    raise InputError("The response format must have the type text, json_object, or json_schema with a schema.")
