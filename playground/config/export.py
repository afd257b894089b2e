"""The Export dialog, which offers the settings as a bundle, a config file or code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from engine import EngineError, GeneratorParams
from engine.core.options.framing import columns_in
from engine.core.options.params import conflict_in
from engine.evaluation.cases.case import Case
from engine.experiments.bundling import most_pictures, params_for_all
from engine.handle import ModelHandle
from engine.shipping.exports import FORMATS, PROMPT_ALLOWANCE, Export, export
from engine.shipping.obstacles import NotExportableError
from engine.shipping.plan import Destination, plan_export
from engine.shipping.programs import Programs
from engine.shipping.runtimes import runtime_for
from playground.api.samples import client_sample, curl_sample
from playground.backend.bundles import BundleOrder, ScoredVariant
from playground.config.bench import Bench
from playground.settings.settings import Settings
from playground.store.conversation import Turn
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros
from playground.wording.basics import count

BUNDLE, BUNDLE_NAME = "Bundle", "bundle-name"
_DEFAULT_NAME = "tuned"  # A bundle is handed over, so it is never named after the user's files.
_TITLES = dict(zip(FORMATS, ("genai_config.json", "Python", "C#", "Preset"), strict=True))
feature = Feature({BUNDLE_NAME: ""})
_html = macros("config/export.html")


@dataclass(frozen=True)
class ExportSubject:
    """Settings to export, and the cases for their bundle."""

    params: GeneratorParams
    cases: ScoredVariant | Sequence[Case]
    prompt_tokens: int = 0


class Refusal(NamedTuple):
    text: str
    can_leave_out: bool = False


class ExportDialog(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.pages: dict[str, BundleOrder | Export | Refusal] = {}  # Empty while the dialog is closed.
        self.subject: ExportSubject | None = None
        self.model: ModelHandle | None = None
        self.shown = self.conflict = self.opener = ""
        self.windows_ml = self.leave_out = False

    def open(self, subject: ExportSubject, opener: str) -> None:
        """Exports the settings in every format and opens the dialog. On closing, the selector `opener` gets focus."""
        self.subject, self.opener, self.model, self.leave_out = subject, opener, self.host.model, False
        pages = self.exported()
        offered = (title for title, page in pages.items() if not isinstance(page, Refusal) or page.can_leave_out)
        self.shown, self.conflict, self.pages = next(offered), conflict_in(subject.params), pages

    @property
    def offers_windows_ml(self) -> bool:
        return self.model is not None and self.model.provider in ("cpu", "dml")

    def exported(self) -> dict[str, BundleOrder | Export | Refusal]:
        """Returns each format's export, or why there is none."""
        assert self.subject
        params, model, origin = self.subject.params, self.model, self.session.origin
        pages: dict[str, BundleOrder | Export | Refusal] = {}
        destination: Destination | None = None  # All formats share one, since it reads the tokenizer.
        for kind, title in ({BUNDLE: BUNDLE} | _TITLES).items():
            try:
                if model and kind != "preset" and not destination:
                    runtime = runtime_for(model.provider, windows_ml=self.windows_ml and self.offers_windows_ml)
                    destination = Destination(model.folder, runtime, model.plan.captures is False)
                pages[title] = self._export(kind, self.subject, destination)
            except NotExportableError as error:
                pages[title] = Refusal(error.cause, can_leave_out=True)
            except EngineError as error:
                pages[title] = Refusal(str(error))
        pages["curl"] = curl_sample(params, origin)
        pages["OpenAI client"] = client_sample(params, origin, model.name if model else "default")
        return pages

    def _export(self, kind: str, subject: ExportSubject, destination: Destination | None) -> BundleOrder | Export:
        params, cases = subject.params, subject.cases
        if isinstance(cases, ScoredVariant):
            cases = cases.run.experiment.cases
            params = params if kind == "preset" else params_for_all(params, cases, is_for_test=kind == BUNDLE)
        if kind != BUNDLE or not destination:
            allowance = max(PROMPT_ALLOWANCE, subject.prompt_tokens)
            return export(kind, params, destination, allowance, leave_out=self.leave_out)
        plan = plan_export(params, destination, leave_out=self.leave_out, pictures=most_pictures(cases))
        return BundleOrder(_DEFAULT_NAME, Programs(plan), subject.cases)


@feature.action("export", is_slow=True)
def _open(session: Session, action: Action) -> None:
    with session.sessions.lock:
        params, turn, dialog = session[Settings].validated_params(), session[Bench].turn, session[ExportDialog]
    prompt_tokens = turn.reply.started.prompt_tokens if turn and turn.reply.started else 0
    dialog.open(ExportSubject(params, _as_cases(turn, params), prompt_tokens), "#open-export")


def _as_cases(turn: Turn | None, params: GeneratorParams) -> list[Case]:
    """Returns the question on the bench as a case, if a program could be asked it."""
    if not turn or turn.parent.is_framed or columns_in(params.prompt_template):
        return []
    message = turn.parent.message
    return [Case((message,))] if message.role == "user" and not message.documents else []


@feature.action("export-page")
def _show_page(session: Session, action: Action) -> None:
    session[ExportDialog].shown = action.subject


@feature.action("export-packages", "export-leaving-out", is_slow=True)
def _export_otherwise(session: Session, action: Action) -> None:
    if (dialog := session[ExportDialog]).pages:
        if action.name == "export-packages":
            dialog.windows_ml = action.subject == "windows-ml"
        else:
            dialog.leave_out = True
        dialog.pages = dialog.exported()


@feature.action("close-export")
def _close(session: Session, action: Action) -> None:
    dialog = session[ExportDialog]
    dialog.pages, dialog.model, dialog.subject = {}, None, None
    session.fields.pop(BUNDLE_NAME, None)
    session.focus(dialog.opener)


@feature.view("export")
def _dialog(session: Session) -> str:
    if not (dialog := session[ExportDialog]).pages:
        return ""
    match page := dialog.pages[dialog.shown]:
        case Refusal():
            content = _html.refusal(page)
        case BundleOrder():
            runtime, notices = page.programs.plan.destination.runtime, page.programs.plan.notices
            content = _html.bundle_form(runtime, describe_order(page), notices, BUNDLE_NAME, page.title)
        case _:
            content = _html.file(page, dialog.conflict)
    has_packages = dialog.offers_windows_ml and dialog.shown in (BUNDLE, "genai_config.json", "Python", "C#")
    return str(_html.dialog(dialog, content, has_packages, dialog.shown == BUNDLE))


def describe_order(order: BundleOrder) -> str:
    """Says which cases a bundle will have."""
    if not isinstance(order.cases, ScoredVariant):
        if columns_in(order.programs.plan.params.prompt_template):
            return "It has no cases to verify it by. For those, export a variant on the Experiments tab."
        question = "the question on the bench" if order.cases else "one sample question"
        return f"Its only case is {question}. For a bundle with a score, export a variant on the Experiments tab."
    if order.programs.plan.left_out:
        return "The experiment's cases are run again without the options that are left out, so the score may change."
    if not order.has_replies:
        return "The experiment's cases are run again, since an earlier release rounded differently."
    run, variant = order.cases.run, order.cases.variant
    answered = len({one.place.case for one in run.results_of(variant)})
    which = f"the {count(answered, 'case')} that this trial ran on," if run.split else "the experiment's cases"
    pool = order.programs.settings.get("pool")
    about_pool = f" Its pool of examples has {count(len(pool), 'case')}." if pool else ""
    return f"It has {which} with their answers and scored replies.{about_pool}"
