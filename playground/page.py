"""The page: a status line above the tabs."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gradio as gr

from engine.worker.client import WorkerClient
from playground.backend import Backend
from playground.chat_tab import ChatTab
from playground.compare_tab import CompareTab
from playground.config_tab import ConfigTab
from playground.models_tab import ModelsTab
from playground.views.status import opening_banner, status_line
from playground.visits import Visits
from playground.wiring import Action, Updates, Wiring, view

_STATIC = Path(__file__).parent / "static"
_STATUS_SECONDS = 0.5
_ACTIONS = ("cancel-opening", "reopen", "force-open", "open-choice", "use-provider", "dismiss", "show-models")


def page_style() -> dict[str, Any]:
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "Segoe UI", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    script = (_STATIC / "page.js").read_text(encoding="utf-8")
    return {"theme": theme, "css_paths": sorted(_STATIC.glob("*.css")), "head": f"<script>{script}</script>"}


def build_page(backend: Backend, visits: Visits) -> gr.Blocks:
    client = backend.client
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page:
        wiring = Wiring(backend, visits)
        status = view("status", status_line(None, 0, None))
        banner = view("banner", optional=True)
        with gr.Tabs() as tabs:
            for title, build in (
                ("Chat", ChatTab),
                ("Config", ConfigTab),
                ("Compare", CompareTab),
                ("Models", ModelsTab),
            ):
                with gr.Tab(title, id=title) as tab:
                    build(wiring, tab)

        def refresh(tab: str) -> Updates:
            visit, model, worker = visits[tab], client.model, client.worker
            last = visit.chat.conversation.last
            return {
                status: status_line(model, worker.memory() if worker else 0, last.reply if last else None),
                banner: opening_banner(client.opening, model is not None),
                wiring.epoch: f"{visit.token} {id(model)} {id(client.opening)} {client.is_opening}",
            }

        def act(tab: str, event: gr.EventData) -> Updates:
            action = Action.of(event)
            _steer_opening(client, action)
            leads_to_models = action.name == "show-models" or (action.name == "cancel-opening" and not client.model)
            return refresh(tab) | ({tabs: gr.Tabs(selected="Models")} if leads_to_models else {})

        outputs = [status, banner, wiring.epoch]
        wiring.on([page.load, gr.Timer(_STATUS_SECONDS).tick], refresh, outputs=outputs)
        wiring.on([wiring.actions(*_ACTIONS)], act, outputs=[*outputs, tabs])
    return page


def _steer_opening(client: WorkerClient, action: Action) -> None:
    opening = client.opening
    match action.name:
        case "cancel-opening":
            client.cancel_opening()
        case "reopen" if opening:
            client.open(opening.options)
        case "force-open" if opening:
            client.open(replace(opening.options, check_memory=False))
        case "open-choice" if opening:
            client.open(replace(opening.options, model=action.subject))
        case "use-provider" if client.model:
            client.open(replace(client.model.options, provider=action.subject))
        case "dismiss" if opening:
            opening.error, opening.notices = None, []
