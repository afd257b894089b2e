"""GeneratorParams, the values of all generation options, and functions that inspect and explain those values."""

import json
import os
import secrets
from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any, Literal

from engine.core.errors import InputError
from engine.core.notices import Code, Notice
from engine.core.options.inertness import unenforced_rules
from engine.core.options.option import Inert
from engine.core.options.presets import DEFAULT_PRESET, Preset, load_preset
from engine.core.options.table import OPTIONS, Options, find_option, read_options
from engine.core.options.tools import Tool, tools_in
from engine.core.parsing.typed_values import listed

LayerName = Literal["default", "model", "preset", "override"]
# The preset, the overrides, the values from the model's config, and whether the model sees images.
_State = tuple[Preset, Mapping[str, Any], Mapping[str, Any], bool]


class GeneratorParams(Options):
    """An immutable set of values for all generation options, such as `GeneratorParams("creative", top_k=20)`.

    The arguments are a preset (a name or file) and overrides. Values come from four layers, each outranking the one
    before: the defaults, the model's config (added when a Model is given these params), the preset and the overrides.
    """

    preset: Preset
    _layers: dict[LayerName, Mapping[str, Any]]

    def __init__(self, preset: str | os.PathLike[str] | Preset = DEFAULT_PRESET, **overrides: object) -> None:
        loaded = preset if isinstance(preset, Preset) else load_preset(preset)
        self.__setstate__((loaded, read_options(overrides), {}, True))

    def __getstate__(self) -> _State:
        return self.preset, self._layers["override"], self._layers["model"], self.sees_images

    def __setstate__(self, state: _State) -> None:
        preset, overrides, model_values, sees_images = state
        defaults = {name: option.default for name, option in OPTIONS.items()}
        layers = {"default": defaults, "model": model_values, "preset": preset.values, "override": overrides}
        values = MappingProxyType({**defaults, **model_values, **preset.values, **overrides})
        vars(self).update(preset=preset, _layers=layers, values=values, sees_images=sees_images)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"GeneratorParams cannot be changed. Use params.replace({name}=...) for a new one.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, GeneratorParams) and self.values == other.values

    def __hash__(self) -> int:
        return hash(tuple(self.values.values()))

    def __repr__(self) -> str:
        overrides = "".join(f", {name}={value!r}" for name, value in self._layers["override"].items())
        return f"GeneratorParams({self.preset.name!r}{overrides})"

    def replace(self, **overrides: object) -> "GeneratorParams":
        """Returns a copy with the given overrides added."""
        preset, earlier, model_values, sees_images = self.__getstate__()
        return _from_state((preset, {**earlier, **read_options(overrides)}, model_values, sees_images))

    def origin(self, name: str) -> LayerName:
        """Returns where the value of the option `name` came from: "default", "model", "preset" or "override"."""
        name = find_option(name).name
        return next(origin for origin, layer in reversed(self._layers.items()) if name in layer)

    def why_inert(self, name: str) -> str | None:
        """Explains why the option `name` has no effect or conflicts with another. Returns None if it works."""
        inert = find_option(name).inert(self)
        return inert and f"{'Conflict' if inert.is_conflict else 'No effect'}: {self._explain(name, inert)}"

    def _explain(self, name: str, inert: Inert) -> str:
        if inert.cause is None:
            return f"{inert.reason}."
        source = {
            "default": "by default",
            "model": "from the model's config",
            "preset": f"from the preset {self.preset.name}",
            "override": "in your settings",
        }[self.origin(inert.cause)]
        value = self.values[inert.cause]
        is_quoted = inert.cause == name and name != "json_schema"
        shown = "set" if isinstance(value, str | tuple) and not is_quoted else json.dumps(value)
        return f"{inert.cause} is {shown} {source}, {inert.reason}."


def fixes_for(params: GeneratorParams, name: str) -> dict[str, object]:
    """Returns the option values to set so that the option `name`, if now ineffective, works without a conflict."""
    fixes: dict[str, object] = {}
    while True:
        fixed = params.replace(**fixes)
        inert = OPTIONS[name].inert(fixed)
        if inert is None and fixes and (conflict := _first_conflict(fixed)):
            inert = OPTIONS[conflict].inert(fixed)
        if inert is None or inert.cause is None or inert.cause in fixes:
            return fixes
        fixes[inert.cause] = inert.fix


def refuse_conflicts(params: GeneratorParams) -> None:
    if conflict := conflict_in(params):
        raise InputError(conflict)


def conflict_in(params: GeneratorParams) -> str:
    """Returns a message with the first conflict between the options and its remedy, or an empty string."""
    name = _first_conflict(params)
    if name is None:
        return ""
    return f"{name} cannot be used. {params.why_inert(name)} Set {_remedy(params, name)}, or reset {name}."


def _first_conflict(params: GeneratorParams) -> str | None:
    verdicts = ((name, option.inert(params)) for name, option in OPTIONS.items())
    return next((name for name, inert in verdicts if inert and inert.is_conflict), None)


def is_chosen(params: GeneratorParams, name: str) -> bool:
    """Returns whether the user set the option `name`, directly or in a preset that is not a built-in one."""
    origin = params.origin(name)
    return origin == "override" or (origin == "preset" and params.preset.is_users_own)


def option_notices(params: GeneratorParams, exclude: Container[str] = ()) -> list[Notice]:
    """Returns notices from reading the preset file, and about user-set options that are wholly or partly ignored."""
    names_by_reason: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        # A seed asks for a repeatable reply, which greedy decoding gives too.
        if name in exclude or name == "random_seed" or not is_chosen(params, name):
            continue
        # Choosing an option's default asks for no effect, except that any temperature asks for sampling.
        expects_effect = params.values[name] != option.default or name == "temperature"
        inert = option.inert(params) if expects_effect else None
        if inert and not (inert.is_conflict or _is_switched_off(params, name, inert)):
            names_by_reason.setdefault(params._explain(name, inert), []).append(name)
    notices = list(params.preset.notices)
    for why, names in names_by_reason.items():
        remedy = f" Set {_remedy(params, names[0])}." if fixes_for(params, names[0]) else ""
        notices.append(
            Notice(Code.NO_EFFECT, f"{listed(names)} {'have' if len(names) > 1 else 'has'} no effect: {why}{remedy}")
        )
    return notices + (schema_notices(params) if params.allow_partial_schema else [])


def _is_switched_off(params: GeneratorParams, name: str, inert: Inert) -> bool:
    """Returns whether `name` is one of a preset's sampling options, and sampling was turned off on purpose."""
    return inert.cause == "do_sample" and is_chosen(params, "do_sample") and params.origin(name) == "preset"


def with_changes(params: GeneratorParams, changes: Mapping[str, Any]) -> GeneratorParams:
    """Returns `params` with more overrides. Where these turn sampling off, its earlier overrides for sampling go."""
    changed = params.replace(**changes)
    if changed.do_sample or not params.do_sample:
        return changed
    preset, overrides, model_values, sees_images = changed.__getstate__()
    earlier = {name: OPTIONS[name].inert(changed) for name in overrides if name not in (*changes, "random_seed")}
    unused = [name for name, inert in earlier.items() if inert and inert.cause == "do_sample"]
    kept = {name: value for name, value in overrides.items() if name not in unused}
    return _from_state((preset, kept, model_values, sees_images))


def schema_notices(params: GeneratorParams) -> list[Notice]:
    """Returns a notice for each schema, in json_schema or of a tool, that has rules which cannot be enforced."""
    texts = (f"A reply may break {rules}, which cannot be enforced." for rules in unenforced_rules(params).values())
    return [Notice(Code.SCHEMA_PARTLY_ENFORCED, text) for text in texts]


def _remedy(params: GeneratorParams, name: str) -> str:
    return " and ".join(f"{key}={json.dumps(value)}" for key, value in fixes_for(params, name).items())


def chosen_values(params: GeneratorParams) -> dict[str, Any]:
    """Returns the options, by name, that were set directly or by the preset, not by a default or the model."""
    return {name: value for name, value in params.values.items() if params.origin(name) in ("preset", "override")}


def prompt_values(params: GeneratorParams) -> tuple[object, ...]:
    """Returns the values of the options that shape the prompt. Params with equal values build the same prompt."""
    values = {**params.values, "thinking": "on" if params.thinking.isdecimal() else params.thinking}
    return tuple(values[name] for name, option in OPTIONS.items() if option.shapes_prompt)


def thought_budget(params: GeneratorParams, room: int, given: int = 0) -> int | None:
    """Returns the length of the reply, in tokens, at which its thought is ended, or None if that has no limit.

    The reply began with `given` tokens, and there is `room` for that many more.
    """
    if params.thinking.isdecimal():
        return int(params.thinking)
    if params.thinking == "off":
        return 0
    return given + room - round(room * params.answer_share) if params.answer_share else None


def callable_tools(params: GeneratorParams) -> tuple[Tool, ...]:
    """Returns the tools that tool_choice allows the model to call."""
    return tuple(tool for tool in tools_in(params.tools) if tool.may_be_called(params.tool_choice))


def must_call(params: GeneratorParams) -> bool:
    return params.tool_choice not in ("auto", "none")


def with_model_layer(params: GeneratorParams, model_values: Mapping[str, Any], sees_images: bool) -> GeneratorParams:
    """Returns a copy of `params` that takes `model_values`, from the model's config, as its new defaults."""
    preset, overrides, _, _ = params.__getstate__()
    return _from_state((preset, overrides, dict(model_values), sees_images))


def _from_state(state: _State) -> GeneratorParams:
    params = object.__new__(GeneratorParams)
    params.__setstate__(state)
    return params


def new_seed() -> int:
    """Returns a random seed that also fits onnxruntime-genai's 32-bit `random_seed`."""
    return secrets.randbelow(2**31)
