"""Gradio components, and the events that bind them to the session's fields.

Every event runs in the browser alone (`fn=None`) and calls `gradio.js`, which talks to the server over the stream.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import gradio as gr

from playground.web.templates import parts

BoundComponent = gr.Textbox | gr.Checkbox | gr.Slider | gr.Tabs
_SCRIPT = "import('/page/assets/web/gradio.js')"
_bindings: ContextVar[list[tuple[str, BoundComponent]]] = ContextVar("bindings")


@contextmanager
def binding_fields(page: gr.Blocks) -> Iterator[None]:
    """Collects the components that are bound inside the block, then adds the event that writes values to them."""
    bindings: list[tuple[str, BoundComponent]] = []
    _bindings.set(bindings)
    yield
    on_load = f"{_SCRIPT}.then((script) => script.setTrigger(() => trigger('change')))"
    messenger = gr.HTML(js_on_load=on_load)
    messenger.change(None, outputs=[component for _, component in bindings], js="() => playground.updates()")
    described = [{"field": field, "kind": type(each).__name__, "id": each.elem_id} for field, each in bindings]
    arguments = f"{json.dumps(described)}, {json.dumps(gr.skip())}"
    page.load(None, js=f"async () => (await {_SCRIPT}).start({arguments})")


def bind(field: str, component: gr.Textbox | gr.Checkbox | gr.Slider) -> None:
    """Makes a component show the value of a field, and send the user's edits to the server."""
    index = _register(field, component)
    if isinstance(component, gr.Textbox):
        # fields.js finds it by this class, and listens to the browser's own events, which come with each key.
        component.elem_classes = [*(component.elem_classes or ()), f"field:{field}"]
    else:
        component.input(None, component, js=f"(value) => playground.edited({index}, value)")
    if isinstance(component, gr.Slider):
        # When its number box loses focus, Gradio clamps the value to the slider's range, but options may exceed it.
        component.release(None, js=f"() => playground.rewrite({index})")


def bind_tabs(field: str, tabs: gr.Tabs, children: list[gr.Tab]) -> None:
    """Keeps the id of the selected tab in a field."""
    index = _register(field, tabs)
    for tab in children:
        tab.select(None, js=f"() => window.playground?.edited({index}, {json.dumps(tab.id)})")


def _register(field: str, component: BoundComponent) -> int:
    bindings = _bindings.get()
    bindings.append((field, component))
    return len(bindings) - 1


def html(content: str, *classes: str, name: str | None = None) -> None:
    """Adds fixed HTML. Never pass a user's or a model's text, since Gradio evaluates `content` as a template."""
    gr.HTML(
        html_template=str(parts.content(content, classes, name)),
        js_on_load=f"{_SCRIPT}.then((script) => script.mounted(element))",
        elem_classes="pg-html",
        apply_default_css=False,
    )


def view(*names: str, classes: str = "") -> None:
    """Adds an empty element for each named view, which the stream fills."""
    html(parts.slots(names), *classes.split())


def container(*classes: str, name: str | None = None) -> gr.Column:
    """Returns a container that our style sheets lay out."""
    return gr.Column(elem_id=name, elem_classes=["pg-container", *classes], min_width=0, scale=0)


def checkbox(field: str, label: str, *classes: str, info: str | None = None) -> None:
    bind(field, gr.Checkbox(label=label, info=info, elem_id=field, **control_arguments(*classes)))


def textbox(field: str, label: str, hint: str = "", max_lines: int = 1, **options: Any) -> None:
    """Adds a text box in which Enter presses the submit button of the surrounding form."""
    box = gr.Textbox(
        label=label, placeholder=hint, max_lines=max_lines, elem_id=field, **control_arguments(), **options
    )
    bind(field, box)


def control_arguments(*classes: str) -> dict[str, Any]:
    """Returns the constructor arguments that all bound components share."""
    return {"elem_classes": ["pg-control", *classes], "interactive": True, "min_width": 0}


def upload_button(field: str, label: str, *classes: str) -> None:
    """Adds a button that uploads files and attaches them to a field. Its container needs the class `files:FIELD`."""
    button = gr.UploadButton(label, file_count="multiple", size="md", elem_classes=list(classes))
    button.upload(None, button, js=f"(files) => playground.uploaded({json.dumps(field)}, files)")


def prompt_box(field: str, label: str, hint: str, buttons_view: str, max_lines: int) -> None:
    """Adds a text box with attached files, and the view that holds its Send or Stop button."""
    with container("pg-prompt", f"files:{field}"):
        view(f"{field}-files", classes="pg-prompt-files")
        with container("pg-prompt-line"):
            upload_button(field, "Attach a picture or a document", "pg-attach")
            textbox(field, label, hint, max_lines, show_label=False)
            view(buttons_view, classes="pg-prompt-buttons")
