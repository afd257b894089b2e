"""Gradio's components as the page uses them. None has an event: the script binds each to the field in its class."""

from typing import Any

import gradio as gr

from playground.web.templates import parts


def bound(field: str, *classes: str) -> dict[str, Any]:
    """The arguments that make a component show and edit a field."""
    return {"elem_classes": [f"field:{field}", *classes], "interactive": True}


def html(content: str, *classes: str, name: str | None = None) -> gr.HTML:
    """Only ever for the page's own words, since Gradio evaluates templates in it."""
    return gr.HTML(str(content), elem_id=name, elem_classes=["pg-html", *classes], apply_default_css=False)


def view(*names: str, classes: str = "") -> gr.HTML:
    return html("".join(parts.slot(name) for name in names), *classes.split())


def container(*classes: str, name: str | None = None) -> gr.Column:
    """A plain container, which the style sheets lay out."""
    return gr.Column(elem_id=name, elem_classes=list(classes), min_width=0)


def textbox(field: str, label: str, hint: str = "", *, shows_label: bool = True, **options: Any) -> gr.Textbox:
    options = {"max_lines": 1, **options}
    return gr.Textbox(label=label, placeholder=hint, show_label=shows_label, elem_id=field, **bound(field), **options)


def prompt_box(field: str, label: str, hint: str, buttons: str, max_lines: int) -> None:
    """A text with files attached. Enter presses the main one of the `buttons`, which is the name of a view."""
    with container("pg-prompt", f"files:{field}"):
        view(f"{field}-files")
        with container("pg-prompt-line"):
            gr.UploadButton("Attach a picture or a document", file_count="multiple", elem_classes="pg-attach")
            textbox(field, label, hint, shows_label=False, max_lines=max_lines)
            view(buttons, classes="pg-prompt-buttons")
