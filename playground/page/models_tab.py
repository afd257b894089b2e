"""The Models tab."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from engine import EngineError, InputError
from engine.core import LoadOptions
from engine.sources import delete_stored, parse_source, stored_models
from playground.page.doctor_panel import DoctorPanel
from playground.page.load_form import LoadForm
from playground.page.wiring import Action, Updates, Wiring, view
from playground.state.recents import recent_models
from playground.views.models import catalogue_list, loaded_card, recent_list, stored_list
from playground.views.parts import notice


class ModelsTab:
    def __init__(self, wiring: Wiring, tab: gr.Tab) -> None:
        self._host = wiring.host
        with gr.Row(elem_classes="pg-toolbar"):
            source = gr.Textbox(
                label="Model folder or Hub id",
                placeholder="A model folder on this computer, or a Hub id such as owner/name",
                max_lines=1,
                container=False,
            )
            open_button = gr.Button("Open", variant="primary", scale=0, min_width=100)
            reload_button = gr.Button("Reload with these settings", scale=0, min_width=240)
        self._form = LoadForm()
        self._message = view("models-message", optional=True)
        with gr.Row():
            with gr.Column(min_width=340):
                self._own = view("own-models")
            with gr.Column(min_width=340):
                self._catalogue = view("catalogue")
        DoctorPanel(wiring)

        fields, lists = self._form.fields, [self._message, self._own, self._catalogue]
        wiring.on([open_button.click, source.submit], self._open, [source, *fields], lists)
        wiring.on([reload_button.click], self._reload, fields, lists)
        wiring.on([wiring.actions("open", "open-recent", "unload", "delete")], self._act, fields, lists)
        wiring.on([tab.select], lambda _: self._own_models(), outputs=[self._own])
        wiring.on([wiring.epoch], self._sync, outputs=[*lists, *fields])
        wiring.on([self._form.provider.change], self._show_catalogue, [self._form.provider], [self._catalogue])

    def _sync(self, tab: str) -> Updates:
        opening = self._host.opening
        options = opening.options if opening else LoadOptions("")
        catalogue = self._show_catalogue(tab, options.provider)
        return self._attempt(lambda: None) | self._form.show(options) | {self._catalogue: catalogue}

    def _show_catalogue(self, tab: str, provider: str) -> str:
        gpus = self._host.model.plan.gpus if self._host.model else ()
        return catalogue_list((*gpus, "cpu")[0] if provider == "auto" else provider)

    def _attempt(self, action: Callable[[], object]) -> Updates:
        try:
            action()
            message = ""
        except EngineError as error:
            message = notice(str(error), "error")
        return {self._message: message, self._own: self._own_models()}

    def _own_models(self) -> str:
        return loaded_card(self._host.model) + recent_list(recent_models()) + stored_list(stored_models())

    def _open(self, tab: str, source: str, *values: Any) -> Updates:
        def open_source() -> None:
            parse_source(source or "")
            self._host.open(self._form.read(source, values))

        return self._attempt(open_source)

    def _reload(self, tab: str, *values: Any) -> Updates:
        latest = self._host.model or self._host.opening
        return self._open(tab, latest.options.model if latest else "", *values)

    def _act(self, tab: str, event: gr.EventData, *values: Any) -> Updates:
        action = Action.of(event)
        if action.name == "open":
            return self._open(tab, action.subject, *values)
        if action.name == "open-recent":
            chosen = [options for options in recent_models() if options.model == action.subject]
            return self._attempt(lambda: chosen and self._host.open(chosen[0]))
        return self._attempt(self._host.unload if action.name == "unload" else lambda: self._delete(action.subject))

    def _delete(self, key: str) -> None:
        if self._host.is_opening:
            raise InputError("A model is being opened, and may need these files. Wait for it, or cancel it first.")
        delete_stored(key, self._host.model.folder.path if self._host.model else None)
