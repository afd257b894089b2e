"""The page: a status line above the tabs."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr

from playground.host import Host, Opening
from playground.jobs import Task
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
from playground.views.tasks import task_count, task_list, task_menu

_STATIC = Path(__file__).parent.parent / "static"
_TABS = (("Chat", ChatTab), ("Config", ConfigTab), ("Compare", CompareTab), ("Models", ModelsTab))
_ACTIONS = (
    "cancel-opening",
    "reopen",
    "force-open",
    "open-on-cpu",
    "open-choice",
    "use-provider",
    "dismiss",
    "show-models",
)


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
    host = backend.host
    live.add("status", partial(_status, host))
    live.add("tasks", lambda visit: task_list(_tasks(host, visit)))
    live.add("task-count", lambda visit: task_count(_tasks(host, visit)))
    live.add("banner", lambda visit: opening_banner(host.opening, host.model is not None))
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page:
        wiring = Wiring(backend, visits, live)
        view("status", slot("status", status_line(None, None)) + task_menu())
        view("banner", slot("banner", ""), optional=True)
        with gr.Tabs() as tabs:
            for title, build in _TABS:
                with gr.Tab(title, id=title) as tab:
                    build(wiring, tab)

        def act(tab: str, event: gr.EventData) -> Any:
            action = Action.of(event)
            _steer_opening(host, action)
            leads_to_models = action.name == "show-models" or (action.name == "cancel-opening" and not host.model)
            return gr.Tabs(selected="Models") if leads_to_models else gr.skip()

        wiring.on([wiring.actions(*_ACTIONS)], act, outputs=[tabs])

        def stop(tab: str, event: gr.EventData) -> None:
            for task_id in Action.of(event).subject.split():
                host.runner.cancel(task_id)

        wiring.on([wiring.actions("stop-task")], stop, trigger_mode="multiple")
        wiring.place_listeners()
    # No event here uses Gradio's queue, which would still wake a thousand times a second, on the model's cores.
    page._queue.sleep_when_free = page._queue.progress_update_sleep_when_free = 1
    return page


def _status(host: Host, visit: Visit) -> str:
    last = visit.chat.conversation.last
    return status_line(host.model, last.reply if last else None)


def _tasks(host: Host, visit: Visit) -> list[Task]:
    """All but an opening, which has the banner, and what this tab's chat or bench is writing, which has its Stop."""
    own = visit.chat.replying, *visit.bench.tasks
    return [task for task in host.runner.running() if not isinstance(task, Opening) and task not in own]


def _steer_opening(host: Host, action: Action) -> None:
    opening = host.opening
    match action.name:
        case "cancel-opening":
            host.cancel_opening()
        case "reopen" if opening:
            host.open(opening.options)
        case "force-open" if opening:
            host.open(replace(opening.options, check_memory=False))
        case "open-on-cpu" if opening:
            host.open(replace(opening.options, provider="cpu"))
        case "open-choice" if opening:
            host.open(replace(opening.options, model=action.subject))
        case "use-provider" if host.model:
            host.open(replace(host.model.options, provider=action.subject))
        case "dismiss" if opening:
            opening.error, opening.notices = None, []
