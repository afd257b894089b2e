"""One browser tab's preset and overrides, and the name under which its requests take turns."""

from pathlib import Path
from typing import Any
from uuid import uuid4

from engine import GeneratorParams, InputError
from engine.core import OPTIONS, Preset, Reply, fixes_for, known_preset, preset_files, save_preset
from engine.tuning import can_ship
from playground.host import Host


class Settings:
    def __init__(self, host: Host, preset: Preset) -> None:
        self._host = host
        self.owner = (f"tab {uuid4().hex[:8]}",)
        self._first_preset = preset
        self.preset = preset
        self.overrides: dict[str, Any] = {}
        self.refusals: dict[str, str] = {}
        self.ship_only = False
        self.changed_elsewhere = False
        self.tensor_log: Path | None = None

    @property
    def params(self) -> GeneratorParams:
        """The one source of both what the controls show and what a reply uses."""
        params, model = GeneratorParams(self.preset, **self.overrides), self._host.model
        if self.ship_only:
            changed = [name for name, option in OPTIONS.items() if params.values[name] != option.default]
            params = params.replace(**{name: OPTIONS[name].default for name in changed if not can_ship(name)})
        return model.folder.under(params) if model else params

    def seed_for(self, reply: Reply) -> int:
        pinned = self.params.random_seed
        return (pinned + reply.sample) % 2**63 if pinned >= 0 else reply.seed

    def fix(self, name: str) -> None:
        """Makes an inert option work."""
        self.overrides |= fixes_for(self.params, name)

    def preset_names(self) -> list[str]:
        return list(dict.fromkeys([*preset_files(), self._first_preset.name]))

    def set(self, name: str, given: object) -> None:
        """A bad value changes nothing, and leaves its reason in `refusals`."""
        self.refusals.pop(name, None)
        try:
            value = OPTIONS[name].read(given)
        except InputError as error:
            self.refusals[name] = str(error)
            return
        if value != self.params.values[name]:
            self.overrides[name] = value

    def reset(self, name: str | None = None) -> None:
        self.overrides = {key: value for key, value in self.overrides.items() if name not in (None, key)}
        self.refusals.clear()

    def choose_preset(self, name: str) -> None:
        """Overrides stay on top."""
        self.preset = self.preset_named(name)

    def preset_named(self, name: str) -> Preset:
        """A preset that was given as a file has no other place to be found."""
        return self._first_preset if name == self._first_preset.name else known_preset(name)

    def adopt(self, params: GeneratorParams) -> None:
        self.preset, self.changed_elsewhere = params.preset, True
        self.overrides = {name: params.values[name] for name in OPTIONS if params.origin(name) == "override"}

    def save_as(self, name: str) -> None:
        is_selected = name.strip() == self.preset.name
        description = self.preset.description if is_selected else ""
        self.preset = save_preset(name, {**self.preset.values, **self.overrides}, description, overwrite=is_selected)
        if self.preset.name == self._first_preset.name:
            self._first_preset = self.preset
        self.reset()
