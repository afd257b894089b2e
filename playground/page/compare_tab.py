"""The Compare tab, and its first half: replies side by side."""

from dataclasses import replace
from typing import Any

import gradio as gr

from engine import EngineError, GeneratorParams, InputError
from engine.core import PRECISIONS, PROVIDERS, Reply
from playground.page.sweep_panel import SweepPanel
from playground.page.wiring import Draft, Updates, Wiring, picture_box, view
from playground.state.comparison import Side, read_changes
from playground.state.visits import Visit
from playground.views.compare import side_by_side
from playground.views.parts import notice, slot

_MINE, _OFF, _SAME = "my settings", "not used", "as loaded"
_FIRST_CHOICES = (_MINE, "creative", _OFF, _OFF)


class CompareTab:
    def __init__(self, wiring: Wiring, tab: gr.Tab) -> None:
        self._backend, self._visits = wiring.backend, wiring.visits
        with gr.Tabs(elem_id="compare"):
            with gr.Tab("Side by side"):
                with gr.Row(elem_classes="pg-composer"):
                    box = picture_box(
                        "compare-prompt", "Prompt", "One prompt for all sides; Enter runs it", max_lines=4
                    )
                    self._stop = gr.Button("Stop", variant="stop", interactive=False, scale=0, min_width=76)
                fields = self._add_sides()
                self._message = view("compare-message", optional=True)
                self._results = view("sides")
            with gr.Tab("Sweep") as sweep_tab:
                SweepPanel(wiring, sweep_tab)

        shown, self._presets = [self._results, self._stop], [side[0] for side in fields]
        inputs = [box, *(field for side in fields for field in side)]
        in_view = wiring.shown(tab)
        wiring.on(in_view, self._list_presets, outputs=self._presets)
        wiring.on([box.submit], self._start, inputs, [self._message, *shown], trigger_mode="once")
        wiring.on([*in_view, wiring.actions("settled:sides")], lambda tab: self._view(self._visits[tab]), outputs=shown)
        wiring.on([self._stop.click], lambda tab: self._visits[tab].comparison.stop())
        wiring.live.add("sides", lambda visit: self._sides(visit) if visit.comparison.running else None)

    def _add_sides(self) -> list[list[Any]]:
        def choice(label: str, choices: list[str], value: str) -> gr.Dropdown:
            name = label.lower().replace(" ", "-")
            return gr.Dropdown(choices, value=value, label=label, elem_id=name, allow_custom_value=True)

        sides: list[list[Any]] = []
        with gr.Row(elem_classes="pg-form"):
            for number, first in enumerate(_FIRST_CHOICES, 1):
                with gr.Column(min_width=220):
                    preset = choice(f"Side {number}", [first], first)
                    hint = "Changes: top_k=5, top_p=1"
                    sides.append(
                        [preset, gr.Textbox(label=f"Changes {number}", show_label=False, placeholder=hint, max_lines=1)]
                    )
        with (
            gr.Accordion("Other models, precisions or providers", open=False, elem_classes="pg-group"),
            gr.Row(elem_classes="pg-form"),
        ):
            for number, side in enumerate(sides, 1):
                with gr.Column(min_width=220):
                    side.append(gr.Textbox(label=f"Model {number}", placeholder="A folder or Hub id", max_lines=1))
                    side.append(choice(f"Precision {number}", [_SAME, *PRECISIONS], _SAME))
                    side.append(choice(f"Provider {number}", [_SAME, *PROVIDERS], _SAME))
        return sides

    def _list_presets(self, tab: str) -> list[Any]:
        return [gr.update(choices=[_MINE, *self._visits[tab].settings.preset_names(), _OFF]) for _ in self._presets]

    def _start(self, tab: str, draft: Draft, *values: Any) -> Updates:
        visit, width = self._visits[tab], len(values) // len(_FIRST_CHOICES)
        try:
            groups = [values[at : at + width] for at in range(0, len(values), width)]
            sides = [self._side(visit, *group) for group in groups if group[0] != _OFF]
            if len(sides) < 2:
                raise InputError("A comparison needs two sides. Choose settings for another.")
            text, files = (draft["text"], draft["files"]) if draft else ("", [])
            visit.comparison.start(text, visit.chat.attachments(files), sides)
        except EngineError as error:
            return {self._message: notice(str(error), "error")}
        return self._view(visit) | {self._message: ""}

    def _side(
        self, visit: Visit, preset: str, changes: str | None, source: str | None, precision: str, provider: str
    ) -> Side:
        if (model := self._backend.host.model) is None:
            raise InputError("No model is loaded. Open one on the Models tab first.")
        settings = visit.settings
        params = settings.params if preset == _MINE else GeneratorParams(settings.preset_named(preset))
        chosen: dict[str, Any] = {"model": (source or "").strip(), "precision": precision, "provider": provider}
        chosen = {name: value for name, value in chosen.items() if value not in ("", _SAME)}
        # A side that fell back to the CPU would prove nothing about its provider.
        load = replace(model.options, **chosen, fallback=False) if chosen else model.options
        label = ", ".join(filter(None, [preset, (changes or "").strip(), chosen.get("precision")]))
        return Side(label, params.replace(**read_changes(changes or "")), load, Reply(0))

    def _sides(self, visit: Visit) -> str:
        sides = visit.comparison.sides
        return side_by_side(sides, self._backend.kept.tokenizer) if sides else ""

    def _view(self, visit: Visit) -> Updates:
        running, html = visit.comparison.running, self._sides(visit)
        return {self._results: slot("sides", html) if running else html, self._stop: gr.update(interactive=running)}
