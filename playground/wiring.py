"""What the tabs share: the browser tab's id, the clicks on buttons inside views, and how events are declared."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import gradio as gr

from playground.backend import Backend
from playground.visits import Visit, Visits

Updates = dict[Any, Any]
Draft = dict[str, Any] | None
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

    def numbers(self) -> list[int]:
        return [int(word) for word in self.subject.split()]


class Wiring:
    def __init__(self, backend: Backend, visits: Visits) -> None:
        self.backend = backend
        self.client = backend.client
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

    def on_shown(self, tab: gr.Tab, handler: Callable[[str], Any], outputs: Sequence[Any]) -> Any:
        """When a tab of the page is selected, and when the model or the server changes."""

        def selected(tab_id: str, is_shown: bool) -> Any:
            if is_shown:
                self.visits[tab_id].open_tab = tab
            return handler(tab_id)

        script = f"async () => [await playground.tabId, playground.isShown('{tab.id}')]"
        options = {"queue": False, "trigger_mode": "always_last", "preprocess": False, **_PRIVATE}
        triggers = [tab.select, self.epoch.change]
        return gr.on(triggers, selected, [self._tab_id, self._tab_id], list(outputs), js=script, **options)

    def stream_after(
        self,
        events: Sequence[Any],
        frame: Callable[[Visit], tuple[Updates, bool]],
        outputs: Sequence[Any],
        tab: gr.Tab,
        seconds: float,
    ) -> None:
        """Sends frames while each says that more will come, the tab is in view and no newer stream has taken over."""

        async def stream(tab_id: str) -> AsyncIterator[Updates]:
            visit, goes_on = self.visits[tab_id], True
            me = visit.streams[frame] = object()
            while goes_on and visit.streams[frame] is me and visit.open_tab is tab:
                updates, goes_on = await asyncio.to_thread(frame, visit)
                yield updates
                await asyncio.sleep(seconds * goes_on)
            yield {outputs[0]: gr.skip()}

        for event in events:
            options = {"concurrency_limit": None, "trigger_mode": "multiple", **_PRIVATE}
            event.then(stream, self._tab_id, list(outputs), js=_with_tab_id([]), **options)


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
