"""The generation settings of one browser tab: its preset, its overrides, and the text typed in each option's box."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from engine import EngineError, GeneratorParams, InputError
from engine.core.options.params import callable_tools
from engine.core.options.presets import Preset, known_preset, preset_files, reloaded
from engine.core.options.table import OPTIONS
from engine.core.requests.load_options import build_provider
from engine.core.requests.reply import Reply
from engine.core.storage import home
from engine.handle import ModelHandle
from engine.shipping.obstacles import can_ship, option_obstacles, why_calls_cannot_ship, why_genai_cannot_speculate
from engine.shipping.pictures import tiling_advice
from engine.shipping.runtimes import runtime_for
from engine.text.chat_format import ChatFormat
from playground.settings.box_text import from_box, to_box
from playground.web.feature import Value
from playground.web.session import ActionError, Alert, Button, Session, SessionState

SHIP_ONLY, TENSOR_LOG = "ship-only", "tensor-log"
KEPT = "board-kept"  # The field with a snapshot of the settings that were last kept.


def option_field(name: str) -> str:
    return f"option-{name}"


def seed_for(params: GeneratorParams, reply: Reply) -> int:
    return (params.random_seed + reply.sample) % 2**63 if params.random_seed >= 0 else reply.seed


class Settings(SessionState):
    """A browser tab's generation settings. Invalid text stays in its box, is listed in `errors`, and blocks replies."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        record = session.record
        self.preset, self.preset_error = self.backend.startup_preset, ""
        self._startup_name = self.preset.name
        self.overrides: dict[str, Any] = {}
        self.errors: dict[str, str] = {}
        self._custom_format: tuple[object, ChatFormat] | None = None
        self._cached: tuple[object, GeneratorParams] | None = None
        self._before_reset: tuple[Preset, dict[str, Any], dict[str, Value]] | None = None
        # Restore the browser tab's preset, unless the app has since been started with a different --preset.
        if record.preset and record.started_with == self._startup_name:
            try:
                self.preset = self.preset_named(record.preset)
            except EngineError as error:
                session.alert = Alert(f"{error} This tab now uses the preset {self.preset.name}.", "warning")
        for name in OPTIONS:
            if name in record.overrides:
                with suppress(InputError):
                    self.overrides[name] = OPTIONS[name].read(record.overrides[name])
            if option_field(name) in session.fields:
                self.set_typed(name, session.fields[option_field(name)])
        self.follow_preset_file()

    def follow_preset_file(self) -> None:
        """Takes over any change that another tab, another app or an editor has made to the preset's file."""
        earlier_error = self.preset_error
        try:
            self.preset, self.preset_error = reloaded(self.preset), ""
        except InputError as error:
            self.preset_error = str(error)
        if earlier_error not in ("", self.preset_error) and self.session.alert and self.session.alert.kind == "error":
            self.session.alert = None  # It was about the file's earlier mistake.

    def chat_format(self, model: ModelHandle) -> ChatFormat:
        """Returns the chat format in effect. A new template is tried out without holding up the other browser tabs."""
        params = self.params
        if not params.chat_template:
            return model.chat_format(params)
        key = (model.origin.fingerprint, params.chat_template)
        if self._custom_format is None or self._custom_format[0] != key:
            self._custom_format = key, self.session.sessions.without_lock(lambda: model.chat_format(params))
        return self._custom_format[1]

    def update_record(self) -> None:
        record = self.session.record
        record.preset, record.started_with = self.preset.name, self._startup_name
        record.overrides = self.overrides

    @property
    def ship_only(self) -> bool:
        return self.session.fields.get(SHIP_ONLY) is True

    @property
    def tensor_log(self) -> Path | None:
        return home() / "logs" / "tensors.jsonl" if self.session.fields.get(TENSOR_LOG) is True else None

    @property
    def params(self) -> GeneratorParams:
        """Returns the generation settings in effect. The page's controls and its requests both use these values."""
        model, overrides = self.host.model, dict(self.overrides)
        key = (self.preset, overrides, self.ship_only, model and model.folder)
        if (cached := self._cached) is None or cached[0] != key:
            cached = self._cached = key, self._in_effect(GeneratorParams(self.preset, **overrides), self.ship_only)
        return cached[1]

    def _in_effect(self, chosen: GeneratorParams, ship_only: bool) -> GeneratorParams:
        """Returns these settings on top of the loaded model's defaults, without the options that are disabled."""
        params = model.folder.with_model_defaults(chosen) if (model := self.host.model) else chosen
        changed = [name for name in OPTIONS if ship_only and params.values[name] != OPTIONS[name].default]
        return params.replace(**{name: OPTIONS[name].default for name in changed if not self.is_in_genai(name)})

    def snapshot(self) -> list[Any]:
        """Returns the preset's name, the overrides and the switch for onnxruntime-genai, to be stored as JSON."""
        return [self.preset.name, dict(self.overrides), self.ship_only]

    def keep(self) -> None:
        """Makes these the settings that the board compares later changes with."""
        self.session.fields[KEPT] = json.dumps(self.snapshot())

    def params_of(self, preset: str, overrides: dict[str, Any], ship_only: bool | None = None) -> GeneratorParams:
        """Returns the settings that a snapshot stands for. One stored by release 2 lacks the switch."""
        chosen = GeneratorParams(self.preset_named(preset), **overrides)
        return self._in_effect(chosen, self.ship_only if ship_only is None else ship_only)

    def restore(self, preset: str, overrides: dict[str, Any], ship_only: bool | None = None) -> None:
        """Goes back to a snapshot."""
        self.replace_with(GeneratorParams(self.preset_named(preset), **overrides))
        if ship_only is not None:
            self.session.fields[SHIP_ONLY] = ship_only

    def take_over(self, params: GeneratorParams) -> bool:
        """Puts exactly these settings in effect. Returns whether the switch for onnxruntime-genai had to go off."""
        self.replace_with(params)
        if is_hidden := any(
            self.is_disabled(name) and params.values[name] != OPTIONS[name].default for name in OPTIONS
        ):
            self.session.fields[SHIP_ONLY] = False
        return is_hidden

    def without_override(self, name: str) -> Any:
        """Returns the value that an option would have after a reset."""
        return self._in_effect(GeneratorParams(self.preset), ship_only=False).values[name]

    @property
    def version(self) -> object:
        """Returns a value that changes whenever `params` do, or a value's source (such as preset or override) does."""
        return self.params, self._cached  # The cache's key has the preset and the overrides, which decide the origins.

    def validated_params(self) -> GeneratorParams:
        """Returns `params` for a request, preset or export. Raises ActionError if an option's box has invalid text."""
        self.follow_preset_file()
        if self.preset_error:
            raise ActionError(f"{self.preset_error} Correct the file, or choose another preset.")
        for name, reason in self.errors.items():
            if not self.is_disabled(name):
                reset = Button(f"Reset {name}", "reset-option", name)
                raise ActionError(f"{reason} Correct or reset the option.", reset)
        return self.params

    def is_changed(self, name: str) -> bool:
        return name in self.overrides or name in self.errors

    def is_disabled(self, name: str) -> bool:
        """Returns whether an option is disabled because the user allows only what onnxruntime-genai can run."""
        return self.ship_only and not self.is_in_genai(name)

    def is_in_genai(self, name: str) -> bool:
        return can_ship(name) and not self.why_unsupported(name)

    def why_unsupported(self, name: str) -> str:
        """Returns why onnxruntime-genai, which has option `name`, cannot use it with the loaded model, or else ""."""
        if name != "speculate" or not (model := self.host.model):
            return ""
        return why_genai_cannot_speculate(
            model.folder, model.plan.decoder.graph, runtime_for(build_provider(model.provider))
        )

    def export_obstacle(self, name: str) -> str:
        """Returns why the value of an option that onnxruntime-genai has cannot be exported as things are, or ""."""
        model, params = self.host.model, self.params
        runtime = runtime_for(build_provider(model.provider)) if model else None
        found = (
            [one.reason for one in option_obstacles(params, runtime) if one.option == name] if can_ship(name) else []
        )
        if model and name == "tools" and callable_tools(params):
            found += [why_calls_cannot_ship(self.chat_format(model).tool_use.format)]
        if model and name == "max_image_tiles":
            return tiling_advice(model.folder, params)
        found += [self.why_unsupported(name)] if name == "speculate" and params.speculate else []
        return next((f"Cannot be exported: {why}." for why in found if why), "")

    def box_value(self, name: str) -> Value:
        typed = None if self.is_disabled(name) else self.session.fields.get(option_field(name))
        return to_box(self.params.values[name]) if typed is None else typed

    def set(self, name: str, raw_value: object) -> None:
        self.overrides[name] = OPTIONS[name].read(raw_value)
        self._clear_box(name)

    def set_typed(self, name: str, typed: Value) -> None:
        try:
            self.set(name, from_box(OPTIONS[name], typed))
        except InputError as error:
            self.errors[name] = str(error)
        self.session.fields[option_field(name)] = typed

    def reset(self, *names: str) -> None:
        """Removes the overrides of the named options, or all overrides if none is named. `undo_reset` reverses this."""
        fields = self.session.fields
        typed = {name: fields[option_field(name)] for name in OPTIONS if option_field(name) in fields}
        self._before_reset = (self.preset, dict(self.overrides), typed)
        for name in names or OPTIONS:
            self.overrides.pop(name, None)
            self._clear_box(name)

    def undo_reset(self) -> None:
        if before := self._before_reset:
            self.reset()
            self.preset, self.overrides, typed = before
            for name, text in typed.items():
                self.set_typed(name, text)

    def preset_names(self) -> list[str]:
        return list(dict.fromkeys([*preset_files(), self._startup_name, self.preset.name]))

    def preset_named(self, name: str) -> Preset:
        """Returns the named preset. The one given by --preset is checked first, as it may be a file from anywhere."""
        return self.backend.preset if name == self._startup_name else known_preset(name)

    def replace_with(self, params: GeneratorParams) -> None:
        self.reset()
        self.preset = params.preset
        self.overrides = {name: params.values[name] for name in OPTIONS if params.origin(name) == "override"}
        # If the preset's file has changed since, the old values become overrides.
        self.follow_preset_file()
        if self.preset != params.preset:
            now = GeneratorParams(self.preset, **self.overrides)
            in_either = {*params.preset.values, *self.preset.values}
            self.overrides |= {
                name: params.values[name]
                for name in OPTIONS
                if name in in_either and params.values[name] != now.values[name]
            }
        # An experiment sets these options to 1 by itself, so they are not the user's overrides.
        for name in ("num_samples", "num_return_sequences"):
            if self.overrides.get(name) == 1 and name not in self.preset.values:
                del self.overrides[name]

    def adopt(self, saved: Preset) -> None:
        """Selects a preset that was just saved from these settings. Edits to disabled options stay, as overrides."""
        self.preset = saved
        self.reset(*(option for option in OPTIONS if not self.is_disabled(option)))

    def _clear_box(self, name: str) -> None:
        self.errors.pop(name, None)
        self.session.fields.pop(option_field(name), None)
