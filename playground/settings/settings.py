"""One browser tab's preset and overrides, and what is typed in their boxes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from engine import EngineError, GeneratorParams, InputError
from engine.core.options.params import chosen_values, fixes_for
from engine.core.options.presets import Preset, known_preset, preset_files, save_preset
from engine.core.options.table import OPTIONS
from engine.core.requests.reply import Reply
from engine.core.storage import home
from engine.shipping.genai import can_ship, why_no_n_grams
from playground.settings.box_text import from_box, to_box
from playground.web.feature import Value
from playground.web.session import Button, Refusal, Remark, Session, SessionState

SHIP_ONLY, TENSOR_LOG = "ship-only", "tensor-log"


def field_of(name: str) -> str:
    return f"option-{name}"


def seed_for(params: GeneratorParams, reply: Reply) -> int:
    return (params.random_seed + reply.sample) % 2**63 if params.random_seed >= 0 else reply.seed


class Settings(SessionState):
    """A box keeps its text as it was typed. If that cannot be read, `refusals` says why, and nothing runs."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        record = self._record = session.record
        self._first_preset = self._preset = self.backend.preset
        self.refusals: dict[str, str] = {}
        self._last: tuple[object, GeneratorParams] | None = None
        self._changes = 0
        self._dropped: tuple[Preset, dict[str, Any], dict[str, Value]] | None = None
        # Another --preset than last time is a newer choice than the tab's.
        if record.preset and record.started_with == self._first_preset.name:
            try:
                self._preset = self.preset_named(record.preset)
            except EngineError as error:
                session.remark = Remark(f"{error} This tab now uses {self._preset.name}.", "warning")
        record.preset, record.started_with = self._preset.name, self._first_preset.name
        stored, self.overrides = record.overrides, {}
        for name in OPTIONS:
            if name in stored:
                with suppress(InputError):
                    self.overrides[name] = OPTIONS[name].read(stored[name])
            if field_of(name) in session.fields:
                self.type_in(name, session.fields[field_of(name)])

    @property
    def preset(self) -> Preset:
        return self._preset

    @preset.setter
    def preset(self, preset: Preset) -> None:
        self._preset, self._record.preset = preset, preset.name

    @property
    def overrides(self) -> dict[str, Any]:
        return self._record.overrides

    @overrides.setter
    def overrides(self, overrides: dict[str, Any]) -> None:
        self._record.overrides = overrides

    @property
    def ship_only(self) -> bool:
        return self.session.fields.get(SHIP_ONLY) is True

    @property
    def tensor_log(self) -> Path | None:
        return home() / "logs" / "tensors.jsonl" if self.session.fields.get(TENSOR_LOG) is True else None

    @property
    def params(self) -> GeneratorParams:
        """The one source of both what the controls show and what a reply uses."""
        model = self.host.model
        key = (self.preset, dict(self.overrides), self.ship_only, model and model.folder)
        if (last := self._last) is None or last[0] != key:
            params = GeneratorParams(self.preset, **key[1])
            params = model.folder.with_model_defaults(params) if model else params
            off = [name for name in OPTIONS if self.is_off(name) and params.values[name] != OPTIONS[name].default]
            self._changes += 1
            last = self._last = key, params.replace(**{name: OPTIONS[name].default for name in off})
        return last[1]

    @property
    def version(self) -> object:
        """Differs whenever `params` do, if only in where a value comes from."""
        return self.params, self._changes

    def checked(self) -> GeneratorParams:
        """For a request, a preset or an export, which must carry what the boxes show."""
        for name, reason in self.refusals.items():
            if not self.is_off(name):
                raise Refusal(f"{reason} Correct it in its box.", Button(f"Reset {name}", "reset-option", name))
        return self.params

    def is_off(self, name: str) -> bool:
        return self.ship_only and (not can_ship(name) or bool(self.why_not_shipped(name)))

    def why_not_shipped(self, name: str) -> str:
        """Of an option that onnxruntime-genai has, but not for the loaded model."""
        if name != "speculate" or not (model := self.host.model):
            return ""
        return why_no_n_grams(model.folder, model.plan.decoder.graph, model.provider)

    def in_box(self, name: str) -> Value:
        typed = None if self.is_off(name) else self.session.fields.get(field_of(name))
        return to_box(self.params.values[name]) if typed is None else typed

    def set(self, name: str, given: object) -> None:
        self.overrides[name] = OPTIONS[name].read(given)
        self._clear_box(name)

    def type_in(self, name: str, typed: Value) -> None:
        try:
            self.set(name, from_box(OPTIONS[name], typed))
        except InputError as error:
            self.refusals[name] = str(error)
        self.session.fields[field_of(name)] = typed

    def fix(self, name: str) -> None:
        """Makes an inert option work."""
        for cause, value in fixes_for(self.params, name).items():
            self.set(cause, value)

    def reset(self, *names: str) -> None:
        """All options, if none is named."""
        typed = {name: self.session.fields[field_of(name)] for name in OPTIONS if field_of(name) in self.session.fields}
        self._dropped = (self.preset, dict(self.overrides), typed)
        for name in names or OPTIONS:
            self.overrides.pop(name, None)
            self._clear_box(name)

    def undo_reset(self) -> None:
        if dropped := self._dropped:
            self.reset()
            self.preset, self.overrides, typed = dropped
            for name, text in typed.items():
                self.type_in(name, text)

    def preset_names(self) -> list[str]:
        return list(dict.fromkeys([*preset_files(), self._first_preset.name, self.preset.name]))

    def preset_named(self, name: str) -> Preset:
        """A preset that was given as a file has no other place to be found."""
        return self._first_preset if name == self._first_preset.name else known_preset(name)

    def adopt(self, params: GeneratorParams) -> None:
        self.reset()
        self.preset = params.preset
        self.overrides = {name: params.values[name] for name in OPTIONS if params.origin(name) == "override"}
        # An experiment asks for single replies, which the user never set.
        for name in ("num_samples", "num_return_sequences"):
            if self.overrides.get(name) == 1 and name not in self.preset.values:
                del self.overrides[name]

    def save_as(self, name: str) -> None:
        """What is in force. Overrides that are switched off stay with the tab."""
        is_selected, model = name.strip() == self.preset.name, self.host.model
        values = {
            option: value
            for option, value in chosen_values(self.checked()).items()
            if not self.is_off(option) or (model and option in model.folder.search)
        }
        self.preset = save_preset(name, values, self.preset.description * is_selected, overwrite=is_selected)
        if self.preset.name == self._first_preset.name:
            self._first_preset = self.preset
        self.reset(*(option for option in OPTIONS if not self.is_off(option)))

    def _clear_box(self, name: str) -> None:
        self.refusals.pop(name, None)
        self.session.fields.pop(field_of(name), None)
