"""The controls for how a model is opened."""

from typing import Any

import gradio as gr

from engine import InputError
from engine.convert.target import PRECISIONS
from engine.request import PROVIDERS, LoadOptions
from engine.spelling import quote, read_int

_ARENA = (("as configured", None), ("on", True), ("off", False))


class LoadForm:
    def __init__(self) -> None:
        def choice(label: str, choices: Any, info: str) -> gr.Dropdown:
            name = label.lower().replace(" ", "-")
            return gr.Dropdown(list(choices), label=label, info=info, filterable=False, elem_id=name, min_width=190)

        with gr.Row(elem_classes="pg-form"):
            self.provider = choice("Provider", PROVIDERS, "auto gives GPU builds to a GPU")
            self.fields: list[Any] = [
                self.provider,
                gr.Textbox(label="Threads", info="Empty: one for each core", max_lines=1, min_width=190),
                choice("Memory arena", dict(_ARENA), "Off frees memory sooner"),
                choice("Precision", PRECISIONS, "For models converted here"),
            ]

    def read(self, model: str, values: tuple[Any, ...]) -> LoadOptions:
        provider, threads, arena, precision = values
        try:
            thread_count = read_int(threads) if threads and threads.strip() else None
        except ValueError:
            raise InputError(f"Threads must be a whole number, not {quote(threads)}. Or leave it empty.") from None
        return LoadOptions(model.strip(), provider, thread_count, dict(_ARENA)[arena], precision)

    def show(self, options: LoadOptions) -> dict[Any, Any]:
        arena = next(label for label, value in _ARENA if value == options.arena)
        values = (options.provider, str(options.threads or ""), arena, options.precision)
        return dict(zip(self.fields, values, strict=True))
