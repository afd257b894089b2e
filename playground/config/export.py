"""The Export dialog, and saving the settings as a preset."""

from engine import EngineError, GeneratorParams
from engine.core.options.params import conflict_in
from engine.shipping.exports import FORMATS, PROMPT_ALLOWANCE, Export, export
from playground.api.samples import client_sample, curl_sample
from playground.config.bench import Bench
from playground.settings.settings import Settings
from playground.web.feature import Action, Feature
from playground.web.session import Remark, Session, SessionState
from playground.web.templates import macros

PRESET_NAME = "preset-name"
feature = Feature({PRESET_NAME: ""})
_html = macros("config/export.html")


class Exporting(SessionState):
    """The dialog is open while there are `pages`. One that is text says why there is no such export."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.pages: dict[str, Export | str] = {}
        self.shown = self.conflict = self.opener = ""

    def open(self, params: GeneratorParams, opener: str, prompt_tokens: int = 0) -> None:
        """`opener` gets the focus back."""
        model, origin = self.host.model, self.session.origin
        folder, provider = (model.folder, model.provider) if model else (None, "cpu")
        lacks_capture, room = model is not None and model.plan.captures is False, max(PROMPT_ALLOWANCE, prompt_tokens)
        pages: dict[str, Export | str] = {}
        for kind, title in zip(FORMATS, ("genai_config.json", "Python", "C#", "Preset"), strict=True):
            try:
                pages[title] = export(kind, params, folder, room, provider, lacks_capture)
            except EngineError as error:
                pages[title] = str(error)
        pages["curl"] = curl_sample(params, origin)
        pages["OpenAI client"] = client_sample(params, origin, model.name if model else "default")
        # A config would leave out what frames the prompt.
        is_framed = params.prompt_template or params.examples or params.reply_start or params.raw
        self.shown = next(title for title, page in [*pages.items()][bool(is_framed) :] if isinstance(page, Export))
        self.pages, self.conflict, self.opener = pages, conflict_in(params), opener


@feature.action("export", is_slow=True)
def _open(session: Session, action: Action) -> None:
    with session.sessions.lock:
        params, turn, exporting = session[Settings].checked(), session[Bench].turn, session[Exporting]
    exporting.open(params, "#open-export", turn.reply.started.prompt_tokens if turn and turn.reply.started else 0)


@feature.action("export-page")
def _turn_page(session: Session, action: Action) -> None:
    session[Exporting].shown = action.subject


@feature.action("close-export")
def _close(session: Session, action: Action) -> None:
    session[Exporting].pages = {}
    session.focus(session[Exporting].opener)


@feature.view("export")
def _dialog(session: Session) -> str:
    exporting = session[Exporting]
    return str(_html.dialog(exporting.pages, exporting.shown, exporting.conflict)) if exporting.pages else ""


@feature.action("save-preset")
def _save(session: Session, action: Action) -> None:
    settings = session[Settings]
    settings.save_as(session.text(PRESET_NAME))
    saved, conflict = (
        f'Saved. On the command line it is --preset "{settings.preset.name}".',
        conflict_in(settings.params),
    )
    session.remark = Remark(f"{saved} But it cannot run as it is: {conflict}", "warning") if conflict else Remark(saved)
