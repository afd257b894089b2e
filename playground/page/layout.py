"""The page: a header, and a tab for each feature."""

from typing import Any

import gradio as gr
from gradio.routes import templates
from jinja2 import ChoiceLoader, DictLoader

from playground.calls import tab as calls
from playground.chat import tab as chat
from playground.config import tab as tune
from playground.experiments import tab as experiments
from playground.models import tab as models
from playground.page import alerts
from playground.settings import controls as settings
from playground.web.controls import container, html
from playground.web.feature import Feature
from playground.web.templates import PACKAGE, macros

PAGE = Feature.of(part.feature for part in (tune, chat, settings, experiments, models, calls, alerts))
# By the paths under which they are served. The shared style comes first, so that a feature's own wins.
ASSETS = {
    path.relative_to(PACKAGE).as_posix(): path
    for path in sorted([*PACKAGE.glob("*/*.css"), *PACKAGE.glob("*/*.js")], key=lambda path: path.parent.name != "web")
}
_TABS = {
    "Chat": chat.build,
    "Config": tune.build,
    "Compare": experiments.build,
    "Models": models.build,
    calls.TAB: calls.build,
}
_html = macros("page/layout.html")


def page_style() -> dict[str, Any]:
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "Segoe UI", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    return {"theme": theme, "head": str(_html.head(ASSETS)), "favicon_path": str(PACKAGE / "page" / "icon.svg")}


def build_page() -> gr.Blocks:
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page, container(name="pg"):
        html(_html.brand(), name="brand")
        html(_html.status(), name="status")
        html(_html.alerts(), name="alerts")
        with gr.Tabs(elem_id="tabs"):
            for title, build in _TABS.items():
                with gr.Tab(title, id=title):
                    build()
    # No event here uses Gradio's queue, which would still wake a thousand times a second, on the model's cores.
    page._queue.sleep_when_free = page._queue.progress_update_sleep_when_free = 1
    _add_before_gradios_scripts((PACKAGE / "page" / "idle.html").read_text(encoding="utf-8"))
    return page


def _add_before_gradios_scripts(markup: str) -> None:
    """What is given as `head` comes only after they have run."""
    name, environment = "frontend/index.html", templates.env
    assert environment.loader
    source = environment.loader.get_source(environment, name)[0].replace("</head>", f"{markup}</head>")
    environment.loader = ChoiceLoader([DictLoader({name: source}), environment.loader])
