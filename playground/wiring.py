"""What the tabs share: the browser tab's id, the clicks on buttons inside views, and how events are declared."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import gradio as gr

from engine.worker.client import WorkerClient
from playground.visits import Visits

Updates = dict[Any, Any]
_PRIVATE: Mapping[str, Any] = MappingProxyType({"show_progress": "hidden", "api_visibility": "private"})


@dataclass(frozen=True)
class Action:
    """A click on a `views.parts.button`. `text` is that of the editor that the button is in."""

    name: str
    subject: str
    text: str

    @classmethod
    def of(cls, event: gr.EventData) -> "Action":
        return cls(str(event.name), str(event.subject), str(event.text))


class Wiring:
    def __init__(self, client: WorkerClient, visits: Visits) -> None:
        self.client = client
        self.visits = visits
        self._tab_id = gr.Textbox(visible="hidden")
        # Changes with the model, and with a restart of the server. Whatever shows either listens to it.
        self.epoch = gr.Textbox(visible="hidden")

    def actions(self, *names: str) -> Callable[..., Any]:
        """An event that fires for these actions."""
        script = f"playground.onAction({list(names)}, (action) => trigger('submit', action));"
        event: Callable[..., Any] = gr.HTML(js_on_load=script, elem_classes="pg-unseen").submit
        return event

    def on(
        self,
        triggers: Sequence[Any],
        handler: Callable[..., Any],
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        **options: Any,
    ) -> Any:
        """The handler gets the tab's id first. Gradio's queue is not used: the model has its own."""
        options = {"queue": False, "trigger_mode": "always_last", **_PRIVATE, **options}
        return gr.on(
            list(triggers), handler, [self._tab_id, *inputs], list(outputs), js=_with_tab_id(inputs), **options
        )

    def stream_after(self, events: Sequence[Any], handler: Callable[..., Any], outputs: Sequence[Any]) -> None:
        for event in events:
            options = {"concurrency_limit": None, "trigger_mode": "multiple", **_PRIVATE}
            event.then(handler, self._tab_id, list(outputs), js=_with_tab_id([]), **options)


def _with_tab_id(inputs: Sequence[Any]) -> str:
    """Fills in the first input in the browser, so that an early event waits for the id."""
    return f"async (_, ...rest) => [await playground.tabId, ...rest.slice(0, {len(inputs)})]"
