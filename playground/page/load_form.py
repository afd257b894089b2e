"""The controls for how a model is opened."""

from typing import Any

import gradio as gr

from engine.core import PRECISIONS, PROVIDERS, LoadOptions, read_bytes, read_int, read_optional

_ARENA = (("as configured", None), ("on", True), ("off", False))
_SWITCHES = (
    ("fallback", "Carry on with the CPU if the GPU keeps failing"),
    ("metacommands", "DirectML metacommands (turn off if compiling stalls)"),
    ("capture", "DirectML graph capture (turn off if replies are garbled)"),
    ("quick_turns", "DirectML quick turns (turn off for a seed to be exact)"),
)


class LoadForm:
    def __init__(self) -> None:
        def choice(label: str, choices: Any, info: str) -> gr.Dropdown:
            name = label.lower().replace(" ", "-")
            return gr.Dropdown(list(choices), label=label, info=info, filterable=False, elem_id=name, min_width=190)

        def text(label: str, info: str) -> gr.Textbox:
            return gr.Textbox(label=label, info=info, max_lines=1, min_width=190)

        with gr.Group(elem_classes="pg-form"):
            with gr.Row():
                self.provider = choice("Provider", PROVIDERS, "auto gives GPU builds to a GPU")
                self.fields: list[Any] = [
                    self.provider,
                    text("Threads", "Empty: one for each core"),
                    choice("Memory arena", dict(_ARENA), "Off frees memory sooner"),
                    text("Memory limit", "Such as 8 GB. Empty: what is free"),
                    choice("Precision", PRECISIONS, "For models converted here"),
                ]
            with gr.Row():
                self.fields += [gr.Checkbox(True, label=label, min_width=380) for _, label in _SWITCHES]

    def read(self, model: str, values: tuple[Any, ...]) -> LoadOptions:
        provider, threads, arena, limit, precision, *switches = values
        return LoadOptions(
            model.strip(),
            provider,
            threads=read_optional("Threads", threads, read_int),
            arena=dict(_ARENA)[arena],
            precision=precision,
            memory_limit=read_optional("The memory limit", limit, read_bytes),
            **{name: is_on for (name, _), is_on in zip(_SWITCHES, switches, strict=True)},
        )

    def show(self, options: LoadOptions) -> dict[Any, Any]:
        values = (
            options.provider,
            str(options.threads or ""),
            next(label for label, value in _ARENA if value == options.arena),
            f"{options.memory_limit / 1e9:.4g} GB" if options.memory_limit else "",
            options.precision,
            *(getattr(options, name) for name, _ in _SWITCHES),
        )
        return dict(zip(self.fields, values, strict=True))
