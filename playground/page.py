"""The page: a status line above the tabs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from engine.worker.client import WorkerClient
from playground.chat_tab import ChatTab
from playground.config_tab import ConfigTab
from playground.models_tab import ModelsTab
from playground.views.status import opening_banner, status_line
from playground.visits import Visits
from playground.wiring import Action, Updates, Wiring

_STATIC = Path(__file__).parent / "static"
_STATUS_SECONDS = 0.5


def page_style() -> dict[str, Any]:
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "Segoe UI", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    script = (_STATIC / "page.js").read_text(encoding="utf-8")
    return {"theme": theme, "css_paths": [_STATIC / "page.css"], "head": f"<script>{script}</script>"}


def build_page(client: WorkerClient, visits: Visits) -> gr.Blocks:
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page:
        wiring = Wiring(client, visits)
        status = gr.HTML(status_line(None, 0, None), elem_id="status", apply_default_css=False)
        banner = gr.HTML(elem_id="banner", elem_classes="pg-optional", apply_default_css=False)
        with gr.Tabs() as tabs:
            for title, build in (("Chat", ChatTab), ("Config", ConfigTab), ("Models", ModelsTab)):
                with gr.Tab(title, id=title) as tab:
                    build(wiring, tab)

        def refresh(tab: str) -> Updates:
            visit, model, worker = visits[tab], client.model, client.worker
            last = visit.chat.conversation.last
            return {
                status: status_line(model, worker.memory() if worker else 0, last.reply if last else None),
                banner: opening_banner(client.opening, model is not None),
                wiring.epoch: f"{visit.token} {client.epoch}",
            }

        def act(tab: str, event: gr.EventData) -> Updates:
            action, opening = Action.of(event), client.opening
            name = action.name
            if name == "cancel-opening":
                client.cancel_opening()
            elif name == "reopen" and opening:
                client.open(opening.options)
            elif name == "open-choice" and opening:
                client.open(replace(opening.options, model=action.subject))
            elif name == "dismiss" and opening:
                opening.error = None
            leads_to_models = name == "show-models" or (name == "cancel-opening" and not client.model)
            return refresh(tab) | ({tabs: gr.Tabs(selected="Models")} if leads_to_models else {})

        outputs = [status, banner, wiring.epoch]
        wiring.on([page.load, gr.Timer(_STATUS_SECONDS).tick], refresh, outputs=outputs)
        wiring.on(
            [wiring.actions("cancel-opening", "reopen", "open-choice", "dismiss", "show-models")],
            act,
            outputs=[*outputs, tabs],
        )
    return page
