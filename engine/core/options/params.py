"""GeneratorParams: four layers of option values, each over the last."""

from __future__ import annotations

import json
import os
import secrets
from collections.abc import Container, Mapping
from types import MappingProxyType
from typing import Any, Literal

from engine.core.errors import InputError
from engine.core.options.grammar import enforceable
from engine.core.options.presets import DEFAULT_PRESET, Preset, load_preset
from engine.core.options.table import OPTIONS, Options, find_option, read_options
from engine.core.options.tools import CHOICES, Tool, tools_in
from engine.core.parsing.typed_values import listed

LayerName = Literal["default", "model", "preset", "override"]


class GeneratorParams(Options):
    """The value of every option, and the layer that it came from. Immutable.

    `GeneratorParams("creative", top_k=20)` takes a preset, by name or file, and overrides.
    A Model slides its own config in underneath when it is given these.
    """

    preset: Preset
    _layers: dict[LayerName, Mapping[str, Any]]

    def __init__(self, preset: str | os.PathLike[str] | Preset = DEFAULT_PRESET, **overrides: object) -> None:
        loaded = preset if isinstance(preset, Preset) else load_preset(preset)
        self.__setstate__((loaded, read_options(overrides), {}, True))

    def __getstate__(self) -> tuple[Preset, Mapping[str, Any], Mapping[str, Any], bool]:
        return self.preset, self._layers["override"], self._layers["model"], self.sees_images

    def __setstate__(self, state: tuple[Preset, Mapping[str, Any], Mapping[str, Any], bool]) -> None:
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

    def replace(self, **overrides: object) -> GeneratorParams:
        """A copy with more overrides."""
        preset, earlier, model_values, sees_images = self.__getstate__()
        return _restore(preset, {**earlier, **read_options(overrides)}, model_values, sees_images)

    def origin(self, name: str) -> LayerName:
        """The layer that gave an option its value."""
        name = find_option(name).name
        return next(origin for origin, layer in reversed(self._layers.items()) if name in layer)

    def why_inert(self, name: str) -> str | None:
        """A sentence on why an option has no effect with these values, or cannot be used with them, or else None."""
        inert = find_option(name).inert(self)
        if inert is None:
            return None
        if inert.cause is None:
            return f"No effect: {inert.reason}."
        source = {
            "default": "by default",
            "model": "from the model's config",
            "preset": f"from the preset {self.preset.name}",
            "override": "by your choice",
        }[self.origin(inert.cause)]
        value = self.values[inert.cause]
        shown = "set" if isinstance(value, str) and inert.cause != name else json.dumps(value)
        return f"{'Conflict' if inert.is_conflict else 'No effect'}: {inert.cause} is {shown} {source}, {inert.reason}."


def fixes_for(params: GeneratorParams, name: str) -> dict[str, object]:
    """The overrides that give an option its effect back, with no conflict left behind."""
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
    """Why no reply can be made with these values, with the remedy. Empty if one can."""
    name = _first_conflict(params)
    return (
        f"{name} cannot be used. {params.why_inert(name)} Set {_remedy(params, name)}, or reset {name}." if name else ""
    )


def _first_conflict(params: GeneratorParams) -> str | None:
    verdicts = ((name, option.inert(params)) for name, option in OPTIONS.items())
    return next((name for name, inert in verdicts if inert and inert.is_conflict), None)


def is_chosen(params: GeneratorParams, name: str) -> bool:
    """By the user, and not by the model or a built-in preset."""
    origin = params.origin(name)
    return origin == "override" or (origin == "preset" and params.preset.is_users_own)


def notes_on(params: GeneratorParams, but_for: Container[str] = ()) -> list[str]:
    """What the user should know of the values that they chose: which of them have no effect, wholly or in part."""
    idle: dict[str, list[str]] = {}
    for name, option in OPTIONS.items():
        # A default asks for nothing, but for a temperature. A seed asks for the same reply, which greedy gives too.
        asks = (params.values[name] != option.default or name == "temperature") and name != "random_seed"
        if (
            is_chosen(params, name)
            and asks
            and name not in but_for
            and (why := params.why_inert(name))
            and why.startswith("No effect")
        ):
            idle.setdefault(why.removeprefix("No effect: "), []).append(name)
    notes = list(params.preset.notes)
    for why, names in idle.items():
        remedy = f" Set {_remedy(params, names[0])}." if fixes_for(params, names[0]) else ""
        notes.append(f"{listed(names)} {'have' if names[1:] else 'has'} no effect: {why}{remedy}")
    return notes + list(filter(None, [schema_note(params)]))


def schema_note(params: GeneratorParams) -> str:
    left_out = enforceable(params.json_schema).left_out if params.json_schema else ()
    return f"json_schema is enforced, but for {listed(left_out)}. Check that in your own code." if left_out else ""


def _remedy(params: GeneratorParams, name: str) -> str:
    return " and ".join(f"{key}={json.dumps(value)}" for key, value in fixes_for(params, name).items())


def chosen_values(params: GeneratorParams) -> dict[str, Any]:
    """Those of the preset and the overrides."""
    return {name: value for name, value in params.values.items() if params.origin(name) in ("preset", "override")}


def prompt_values(params: GeneratorParams) -> tuple[object, ...]:
    """Params that agree on these give a message the same prompt."""
    values = {**params.values, "thinking": "on" if params.thinking.isdecimal() else params.thinking}
    return tuple(values[name] for name, option in OPTIONS.items() if option.shapes_prompt)


def thought_budget(params: GeneratorParams) -> int | None:
    return int(params.thinking) if params.thinking.isdecimal() else 0 if params.thinking == "off" else None


def callable_tools(params: GeneratorParams) -> tuple[Tool, ...]:
    choice = params.tool_choice
    return tuple(tool for tool in tools_in(params.tools) if choice != "none" and choice in (*CHOICES, tool.name))


def must_call(params: GeneratorParams) -> bool:
    return params.tool_choice not in ("auto", "none")


def with_model_layer(params: GeneratorParams, model_values: Mapping[str, Any], sees_images: bool) -> GeneratorParams:
    preset, overrides, _, _ = params.__getstate__()
    return _restore(preset, overrides, dict(model_values), sees_images)


def _restore(
    preset: Preset, overrides: Mapping[str, Any], model_values: Mapping[str, Any], sees_images: bool
) -> GeneratorParams:
    params = object.__new__(GeneratorParams)
    params.__setstate__((preset, overrides, model_values, sees_images))
    return params


def new_seed() -> int:
    """A seed that onnxruntime-genai's 32-bit `random_seed` can hold too."""
    return secrets.randbelow(2**31)
