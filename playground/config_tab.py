"""The Config tab."""

from collections.abc import Callable
from functools import partial
from typing import Any

import gradio as gr

from engine import EngineError
from engine.options import OPTIONS
from playground.controls import Control
from playground.settings import Settings
from playground.views.config import option_note, preset_summary
from playground.views.parts import notice
from playground.wiring import Action, Updates, Wiring

_COLUMNS = (("Sampling",), ("Repetition", "Length"), ("Prompt", "Pictures"))


class ConfigTab:
    def __init__(self, wiring: Wiring, tab: gr.Tab) -> None:
        self._visits = wiring.visits
        with gr.Row(elem_classes="pg-toolbar"):
            self._preset = gr.Dropdown(
                label="Preset", elem_id="preset", filterable=False, interactive=True, scale=2, container=False
            )
            reset = gr.Button("Reset overrides", scale=0, min_width=150)
            self._name = gr.Textbox(
                label="Preset name", placeholder="Name for these settings", max_lines=1, scale=2, container=False
            )
            save = gr.Button("Save as preset", scale=0, min_width=150)
        self._summary = gr.HTML(elem_id="preset-summary", apply_default_css=False)
        self._controls: dict[str, Control] = {}
        self._notes: dict[str, gr.HTML] = {}
        with gr.Row(elem_id="options"):
            for groups in _COLUMNS:
                with gr.Column(min_width=320):
                    for group in groups:
                        self._add_group(group)

        notes = [self._summary, *self._notes.values()]
        everything = [*notes, self._preset, self._name, *(control.component for control in self._controls.values())]
        for control in self._controls.values():
            # Unprocessed, so that the option's own check decides and explains, not the slider's.
            wiring.on(control.edits, partial(self._edit, control), [control.component], notes, preprocess=False)
        wiring.on([tab.select], self._list_presets, outputs=[self._preset])
        wiring.on([wiring.epoch.change], lambda tab: self._attempt(tab, lambda _: None), outputs=everything)
        wiring.on([self._preset.input], self._choose, [self._preset], everything, preprocess=False)
        wiring.on([reset.click], lambda tab: self._attempt(tab, Settings.reset), outputs=everything)
        wiring.on([wiring.actions("reset-option")], self._reset_option, outputs=everything)
        wiring.on([save.click, self._name.submit], self._save, [self._name], everything)

    def _add_group(self, group: str) -> None:
        with gr.Accordion(group, elem_classes="pg-group"):
            for name, option in OPTIONS.items():
                if option.group == group:
                    with gr.Column(elem_classes="pg-option", min_width=0):
                        self._controls[name] = Control(option)
                        self._notes[name] = gr.HTML(elem_id=f"{name}-note", apply_default_css=False)

    def _annotations(self, settings: Settings, message: str = "") -> Updates:
        params = settings.params
        notes = {note: option_note(params, name, settings.refusals.get(name, "")) for name, note in self._notes.items()}
        return {self._summary: preset_summary(params) + message, **notes}

    def _edit(self, control: Control, tab: str, shown: Any) -> Updates:
        """Leaves the control alone, or a slow answer would pull it from under the user's hand."""
        settings = self._visits[tab].settings
        settings.set(control.option.name, control.read(shown))
        return self._annotations(settings)

    def _attempt(self, tab: str, action: Callable[[Settings], str | None]) -> Updates:
        """Then shows every value in force, with the action's message or its refusal."""
        settings = self._visits[tab].settings
        try:
            message = notice(action(settings) or "")
        except EngineError as error:
            message = notice(str(error), "error")
        settings.refusals.clear()
        values = settings.params.values
        controls = {control.component: control.show(values[name]) for name, control in self._controls.items()}
        presets = gr.update(choices=settings.preset_names(), value=settings.preset.name)
        return self._annotations(settings, message) | controls | {self._preset: presets}

    def _list_presets(self, tab: str) -> Any:
        """Another tab or an editor may have added one."""
        return gr.update(choices=self._visits[tab].settings.preset_names())

    def _choose(self, tab: str, name: str) -> Updates:
        return self._attempt(tab, lambda settings: settings.choose_preset(name))

    def _reset_option(self, tab: str, event: gr.EventData) -> Updates:
        return self._attempt(tab, lambda settings: settings.reset(Action.of(event).subject))

    def _save(self, tab: str, name: str) -> Updates:
        def save(settings: Settings) -> str:
            settings.save_as(name or "")
            return f'Saved. On the command line it is --preset "{settings.preset.name}".'

        return self._attempt(tab, save)
