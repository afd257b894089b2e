"""The line above the tabs, and the banner for a model that is on its way in or failed to open."""

from html import escape

from engine import Model, NotEnoughMemoryError
from engine.core import PROVIDER_TITLES, Reply, byte_size
from engine.sources import ChoiceError
from playground.host import Opening
from playground.views.parts import button, notice, progress_bar


def status_line(model: Model | None, last_reply: Reply | None) -> str:
    facts = '<span class="pg-chip">No model loaded</span>'
    if model:
        started = last_reply.started if last_reply else None
        used = started.prompt_tokens + len(last_reply.token_ids) if last_reply and started else 0
        facts = (
            f'<span class="pg-chip model" title="{escape(str(model.folder.path))}">{escape(model.folder.name)}</span>'
            f'<span class="pg-chip">{model.plan.mode}</span>{_gpu_offer(model)}'
            f'<span class="pg-chip">{escape(_residence(model))}</span>'
            f'<span class="pg-chip">context {used:,} / {model.folder.context_length:,}</span>'
        )
    return f'<header class="pg-status"><h1>ONNX Playground</h1><div>{facts}</div></header>'


def _residence(model: Model) -> str:
    supervisor = model.supervisor
    if memory := supervisor.memory():
        return f"{byte_size(memory)} {'memory' if model.provider == 'cpu' else 'system memory'}"
    if supervisor.set_aside_for:
        return f"set aside: {supervisor.set_aside_for}"
    return "loading again" if supervisor.is_loading else "loads with the next message"


def _gpu_offer(model: Model) -> str:
    gpus = model.plan.gpus if model.plan.provider == "cpu" else ()
    return button(f"Use {PROVIDER_TITLES[gpus[0]]}", "use-provider", gpus[0]) if gpus else ""


def opening_banner(opening: Opening | None, has_model: bool) -> str:
    if opening is None:
        return ""
    choose = button("Choose another model", "show-models")
    if opening.running and opening.progress:
        return (
            f'<div class="pg-notice offer" role="status"><strong>{escape(opening.options.model)}</strong>'
            f"{progress_bar(opening.progress)}{button('Cancel', 'cancel-opening')}</div>"
            + notice(" ".join(opening.notices), "warning")
        )
    again = button("Try again", "reopen")
    if isinstance(opening.error, NotEnoughMemoryError):
        again += button("Use the CPU", "open-on-cpu") * opening.error.on_gpu + button("Load anyway", "force-open")
    if isinstance(opening.error, ChoiceError):
        choices = "".join(button(label, "open-choice", source) for label, source in opening.error.choices.items())
        return notice(f"{opening.error.problem}. Choose one:", "offer", f'<div class="pg-choices">{choices}</div>')
    if opening.error:
        return notice(
            " ".join([*opening.notices, str(opening.error)]),
            "error",
            again + (button("Dismiss", "dismiss") if has_model else choose),
        )
    if not has_model:
        return notice("No model is loaded. Open a folder or a Hub id on the Models tab.", "offer", again + choose)
    *earlier, last = opening.notices or [""]
    return "".join(notice(text, "warning") for text in earlier) + notice(last, "warning", button("Dismiss", "dismiss"))
