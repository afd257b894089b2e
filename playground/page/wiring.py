"""What the tabs share: the browser tab's id, the clicks on buttons inside views, and how events are declared."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import gradio as gr

from playground.page.live import LiveViews
from playground.state.backend import Backend
from playground.state.visits import Visits

Updates = dict[Any, Any]
Draft = dict[str, Any] | None


@dataclass(frozen=True)
class Action:
    """A click on a `views.parts.button`. `text` is that of the editor that the button is in."""

    name: str
    subject: str
    text: str

    @classmethod
    def of(cls, event: gr.EventData) -> "Action":
        return cls(str(event.name), str(event.subject), str(event.text))

    def numbers(self) -> list[int]:
        return [int(word) for word in self.subject.split()]


class Wiring:
    """`epoch` fires when the page loads, the model changes or the server has restarted."""

    def __init__(self, backend: Backend, visits: Visits, live: LiveViews) -> None:
        self.backend, self.host, self.visits, self.live = backend, backend.host, visits, live
        self._tab_id = gr.Textbox(visible="hidden")
        self._listeners: list[gr.HTML] = []
        self.epoch = self.actions("epoch")

    def actions(self, *names: str) -> Callable[..., Any]:
        """An event that fires for these actions."""
        script = f"playground.onAction({list(names)}, (action) => trigger('submit', action));"
        self._listeners.append(gr.HTML(js_on_load=script, elem_classes="pg-unseen", render=False))
        event: Callable[..., Any] = self._listeners[-1].submit
        return event

    def shown(self, tab: gr.Tab) -> list[Any]:
        """Events for when a tab comes into view, and for a new epoch while it is."""
        return [tab.select, self.actions(f"shown:{tab.id}")]

    def place_listeners(self) -> None:
        """Outside the tabs, whose content does not exist until they are opened."""
        for listener in self._listeners:
            listener.render()

    def on(
        self,
        triggers: Sequence[Any],
        handler: Callable[..., Any],
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        **options: Any,
    ) -> Any:
        """The handler gets the tab's id first. Gradio's queue is not used: the model has its own."""
        # Even a hidden progress mark is drawn for each output, which triples a slider's delay.
        unmarked = {"show_progress": "hidden", "show_progress_on": [self._tab_id]}
        options = {"queue": False, "trigger_mode": "always_last", "api_visibility": "private", **unmarked, **options}
        return gr.on(
            list(triggers), handler, [self._tab_id, *inputs], list(outputs), js=_with_tab_id(inputs), **options
        )


def view(name: str, html: str = "", *, optional: bool = False) -> gr.HTML:
    """A place for a view's HTML. An optional one takes no room without a notice in it."""
    return gr.HTML(html, elem_id=name, elem_classes=["pg-optional"] * optional, apply_default_css=False)


def picture_box(name: str, label: str, hint: str, **options: Any) -> gr.MultimodalTextbox:
    """Long pastes stay text."""
    return gr.MultimodalTextbox(
        elem_id=name,
        label=label,
        show_label=False,
        placeholder=hint,
        file_count="multiple",
        max_plain_text_length=10**9,
        **options,
    )


def _with_tab_id(inputs: Sequence[Any]) -> str:
    """Fills in the first input in the browser, so that an early event waits for the id."""
    return f"async (_, ...rest) => [await playground.tabId, ...rest.slice(0, {len(inputs)})]"
