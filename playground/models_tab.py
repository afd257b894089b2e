"""The Models tab."""

import gradio as gr

from engine.request import LoadOptions
from playground.wiring import Wiring


class ModelsTab:
    def __init__(self, wiring: Wiring) -> None:
        self._client = wiring.client
        with gr.Row(elem_classes="pg-toolbar"):
            source = gr.Textbox(label="Model folder or Hub id", max_lines=1, scale=4)
            load = gr.Button("Open", variant="primary", scale=0)
        wiring.on([load.click, source.submit], self._open, [source])

    def _open(self, tab: str, source: str) -> None:
        self._client.open(LoadOptions(source))
