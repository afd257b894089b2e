"""Gradio components, bound to the named input values ("fields") that the server keeps for each browser tab.

Gradio events run only in the browser (`fn=None`). They call `gradio.js`, which uses the page's own WebSocket.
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
    """Lets the server set the values of the Gradio components that are passed to `bind` inside the `with` block."""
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
    """Makes a Gradio component show the server-side value named `field`, and send the user's edits to the server."""
    index = _register(field, component)
    if isinstance(component, gr.Checkbox):
        component.input(None, component, js=f"(value) => playground.edited({index}, value)")
    else:
        # fields.js finds it by this class, and listens to the browser's own events, which come with each key.
        component.elem_classes = [*(component.elem_classes or ()), f"field:{field}"]


def bind_tabs(field: str, tabs: gr.Tabs, children: list[gr.Tab]) -> None:
    """Keeps the server-side value named `field` in step with which of the page's tabs, such as Chat, is selected."""
    index = _register(field, tabs)
    for tab in children:
        tab.select(None, js=f"() => window.playground?.edited({index}, {json.dumps(tab.id)})")


def _register(field: str, component: BoundComponent) -> int:
    bindings = _bindings.get()
    bindings.append((field, component))
    return len(bindings) - 1


def html(content: str, *classes: str, name: str | None = None) -> None:
    """Adds static HTML to the page. Never pass user or model text, since Gradio evaluates `content` as a template."""
    gr.HTML(
        html_template=str(parts.content(content, classes, name)),
        js_on_load=f"{_SCRIPT}.then((script) => script.mounted(element))",
        elem_classes="pg-html",
        apply_default_css=False,
    )


def view(*names: str, classes: str = "") -> None:
    """Adds an empty page element for each name. The server fills each with HTML over the page's WebSocket."""
    html(parts.slots(names), *classes.split())


def container(*classes: str, name: str | None = None) -> gr.Column:
    """Returns a Gradio column that this app's CSS lays out. `name` becomes its HTML id."""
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
    """Returns the constructor arguments common to all the page's Gradio inputs, with `classes` as extra CSS classes."""
    return {"elem_classes": ["pg-control", *classes], "interactive": True, "min_width": 0}


def upload_button(field: str, label: str, *classes: str) -> None:
    """Adds a button that uploads files for the input named `field`. An ancestor needs the CSS class `files:<field>`."""
    button = gr.UploadButton(label, file_count="multiple", size="md", elem_classes=list(classes))
    button.upload(None, button, js=f"(files) => playground.uploaded({json.dumps(field)}, files)")


def prompt_box(field: str, label: str, hint: str, buttons_view: str) -> None:
    """Adds a text box for a prompt to the page, with an Attach button, file previews, and a Send or Stop button."""
    with container("pg-prompt", f"files:{field}"):
        view(f"{field}-files", classes="pg-prompt-files")
        with container("pg-prompt-line"):
            upload_button(field, "Attach a picture or a document", "pg-attach")
            textbox(field, label, hint, max_lines=8, show_label=False)
            view(buttons_view, classes="pg-prompt-buttons")
