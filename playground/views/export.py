"""The Export dialog. All its pages come at once, and radio buttons show one of them."""

from collections.abc import Mapping
from html import escape

from engine.tuning import Export
from playground.views.parts import button, notice


def export_dialog(pages: Mapping[str, Export | str], stamp: object) -> str:
    """A page that is text says why there is no such export. `stamp` makes a repeated dialog open again."""
    first = next(title for title, page in pages.items() if isinstance(page, Export))
    html = "".join(
        f'<label><input type="radio" name="export" {"checked" * (title == first)}>{escape(title)}</label>'
        f"<section>{_page(page) if isinstance(page, Export) else notice(page, 'warning')}</section>"
        for title, page in pages.items()
    )
    return (
        f'<dialog class="pg-export" aria-label="Export" data-stamp="{stamp}"><div class="pg-line">'
        f"<h2>Export these settings</h2>{button('Close', 'close-dialog')}</div>"
        f'<div class="pg-pages">{html}</div></dialog>'
    )


def _page(page: Export) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in page.notes)
    kinds = {"+": "added", "-": "removed"}
    diff = "".join(
        f'<span class="{kinds.get(line[:1], "")}">{escape(line)}\n</span>' for line in page.diff.split("\n")[2:]
    )
    save = button(f"Save {page.file_name}", "save-text", page.text, kind="primary").replace(
        ">", f' name="{page.file_name}">', 1
    )
    actions = f'<div class="pg-actions">{save}{button("Copy", "copy", page.text)}</div>'
    return f"<ul>{notes}</ul><pre>{diff or escape(page.text)}</pre>{actions}"
