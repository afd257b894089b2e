"""The line above the tabs, and the banner for a model that is on its way in or failed to open."""

from html import escape

from engine.folders.variants import ChoiceError
from engine.spelling import byte_size
from engine.worker.client import Opening
from engine.worker.protocol import LoadedModel
from playground.conversation import Reply
from playground.views.parts import button, notice, progress_bar


def status_line(model: LoadedModel | None, memory: int, last_reply: Reply | None) -> str:
    facts = '<span class="pg-chip">No model loaded</span>'
    if model:
        started = last_reply.started if last_reply else None
        used = started.prompt_tokens + len(last_reply.token_ids) if last_reply and started else 0
        facts = (
            f'<span class="pg-chip model" title="{escape(str(model.folder.path))}">{escape(model.folder.name)}</span>'
            f'<span class="pg-chip">{escape(model.provider.upper())}</span>'
            f'<span class="pg-chip">{f"{byte_size(memory)} memory" if memory else "loads with the next message"}</span>'
            f'<span class="pg-chip">context {used:,} / {model.folder.context_length:,}</span>'
        )
    return f'<header class="pg-status"><h1>ONNX Playground</h1><div>{facts}</div></header>'


def opening_banner(opening: Opening | None, has_model: bool) -> str:
    if opening is None:
        return ""
    choose = button("Choose another model", "show-models")
    if not opening.ended.is_set():
        return (
            f'<div class="pg-notice offer" role="status"><strong>{escape(opening.options.model)}</strong>'
            f"{progress_bar(opening.progress)}{button('Cancel', 'cancel-opening')}</div>"
        )
    again = button("Try again", "reopen")
    if isinstance(opening.error, ChoiceError):
        choices = "".join(button(label, "open-choice", source) for label, source in opening.error.choices.items())
        return notice(f"{opening.error.problem}. Choose one:", "offer", f'<div class="pg-choices">{choices}</div>')
    if opening.error:
        return notice(str(opening.error), "error", again + (button("Dismiss", "dismiss") if has_model else choose))
    if not has_model:
        return notice("No model is loaded. Open a folder or a Hub id on the Models tab.", "offer", again + choose)
    return ""
