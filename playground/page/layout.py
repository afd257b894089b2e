"""The page: a status line above the tabs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from engine.worker.client import WorkerClient
from playground.page.chat_tab import ChatTab
from playground.page.compare_tab import CompareTab
from playground.page.config_tab import ConfigTab
from playground.page.live import LiveViews
from playground.page.models_tab import ModelsTab
from playground.page.wiring import Action, Wiring, view
from playground.state.backend import Backend
from playground.state.visits import Visit, Visits
from playground.views.parts import slot
from playground.views.status import opening_banner, status_line

_STATIC = Path(__file__).parent.parent / "static"
_TABS = (("Chat", ChatTab), ("Config", ConfigTab), ("Compare", CompareTab), ("Models", ModelsTab))
_ACTIONS = ("cancel-opening", "reopen", "force-open", "open-choice", "use-provider", "dismiss", "show-models")


def page_style() -> dict[str, Any]:
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "Segoe UI", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    script = "".join((_STATIC / name).read_text(encoding="utf-8") for name in ("page.js", "bench.js", "live.js"))
    return {"theme": theme, "css_paths": sorted(_STATIC.glob("*.css")), "head": f"<script>{script}</script>"}


def build_page(backend: Backend, visits: Visits, live: LiveViews) -> gr.Blocks:
    client = backend.client
    live.add("status", partial(_status, client))
    live.add("banner", lambda visit: opening_banner(client.opening, client.model is not None))
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page:
        wiring = Wiring(backend, visits, live)
        view("status", slot("status", status_line(None, 0, None)))
        view("banner", slot("banner", ""), optional=True)
        with gr.Tabs() as tabs:
            for title, build in _TABS:
                with gr.Tab(title, id=title) as tab:
                    build(wiring, tab)

        def act(tab: str, event: gr.EventData) -> Any:
            action = Action.of(event)
            _steer_opening(client, action)
            leads_to_models = action.name == "show-models" or (action.name == "cancel-opening" and not client.model)
            return gr.Tabs(selected="Models") if leads_to_models else gr.skip()

        wiring.on([wiring.actions(*_ACTIONS)], act, outputs=[tabs])
        wiring.place_listeners()
    # No event here uses Gradio's queue, which would still wake a thousand times a second, on the model's cores.
    page._queue.sleep_when_free = page._queue.progress_update_sleep_when_free = 1
    return page


def _status(client: WorkerClient, visit: Visit) -> str:
    worker, last = client.worker, visit.chat.conversation.last
    return status_line(client.model, worker.memory() if worker else 0, last.reply if last else None)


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
