"""Builds the Gradio page: a header above the Chat, Config, Experiments, Models and API tabs."""

from typing import Any

import gradio as gr

from playground.board import value_strip
from playground.board import views as board
from playground.calls import tab as calls
from playground.chat import tab as chat
from playground.config import tab as config
from playground.experiments import tab as experiments
from playground.models import tab as models
from playground.page import alerts
from playground.settings import controls as settings
from playground.web.controls import bind_tabs, binding_fields, container, html
from playground.web.feature import TABS_FIELD, Feature
from playground.web.templates import PACKAGE, macros, parts

PAGE = Feature.of(
    part.feature for part in (config, board, value_strip, chat, settings, experiments, models, calls, alerts)
)
# The scripts and style sheets by URL path. The shared ones come first, so that a feature's own rules override them.
ASSETS = {
    path.relative_to(PACKAGE).as_posix(): path
    for path in sorted([*PACKAGE.glob("*/*.css"), *PACKAGE.glob("*/*.js")], key=lambda path: path.parent.name != "web")
}
_TABS = {
    "Chat": chat.build,
    "Config": config.build,
    "Experiments": experiments.build,
    "Models": models.build,
    calls.TAB: calls.build,
}
_html = macros("page/layout.html")


def page_style() -> dict[str, Any]:
    """Returns Gradio's arguments for the page's icon, scripts and styles, and a theme without component borders."""
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="slate",
        font=["system-ui", "Segoe UI", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    )
    both_modes = {
        "block_background_fill": "none",
        "block_border_width": "0px",
        "block_title_text_color": "var(--pg-text)",
        "block_info_text_color": "var(--pg-muted)",
    }
    theme.set(
        **both_modes,
        **{f"{name}_dark": value for name, value in both_modes.items()},
        block_padding="0px",
        block_radius="0px",
        block_title_text_size="13px",
        block_title_text_weight="600",
        block_info_text_size="12px",
    )
    return {"theme": theme, "head": str(_html.head(ASSETS)), "favicon_path": str(PACKAGE / "page" / "icon.svg")}


def build_page() -> gr.Blocks:
    page: gr.Blocks = gr.Blocks(title="ONNX Playground", analytics_enabled=False, fill_width=True)
    with page, binding_fields(page), container(name="pg"):
        html(_html.brand(), name="brand")
        html(_html.status(), name="status")
        html(_html.alerts(), name="alerts")
        with gr.Tabs(elem_id="tabs") as tabs:
            children = [gr.Tab(title, id=title, elem_classes="pg-tab") for title in _TABS]
            for tab, build in zip(children, _TABS.values(), strict=True):
                with tab:
                    build()
        html(parts.slot("toast"), name="toast")
        bind_tabs(TABS_FIELD, tabs, children)
    return page
