"""The Models tab: the list of models, the settings for opening one, and the diagnostic ("doctor") report."""

from dataclasses import replace

from engine import InputError
from engine.core.parsing.typed_values import byte_size
from engine.sources.locate import parse_source
from engine.sources.stored import delete_own_model, delete_stored, free_checkpoint
from playground.background.host import Host
from playground.background.tasks import Task
from playground.models import header, larger_model, load_form, rows
from playground.models.costs import Room
from playground.models.load_form import LoadForm
from playground.models.model_list import list_models
from playground.models.previews import Previews
from playground.settings.settings import TENSOR_LOG
from playground.store.recents import forget_models
from playground.web.controls import checkbox, container, html, textbox, view
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Session, SessionState
from playground.web.templates import macros, parts

SOURCE = "model-source"
feature = Feature.of([Feature({SOURCE: ""}), header.feature, load_form.feature, rows.feature, larger_model.feature])
_html = macros("models/tab.html")


class Doctor(SessionState):
    report = ""
    task: Task | None = None
    subject: object = None  # What `_doctors_subject` was when the report was asked for.


def build() -> None:
    with container(name="models"):
        with container("pg-toolbar", "pg-editor"):
            hint = "A model folder on this computer, or a Hub id such as owner/name"
            textbox(SOURCE, "Model folder or Hub id", hint, show_label=False)
            about = "Check what the model can do, without downloading its weights"
            html(parts.button("Check", "check-typed", kind="plain", title=about))
            html(parts.button("Open", "open-typed", kind="primary submit", id="open-typed"))
        load_form.build()
        with container("pg-group", name="doctor"):
            html(parts.fold("Doctor"))
            view("doctor")
            info = "Written to logs/tensors.jsonl in the data folder. The file reveals the reply's token ids."
            checkbox(TENSOR_LOG, "Log each step's tensors", info=info)
        with container(name="model-filters"):
            textbox(rows.FILTER, "Filter the models", "Filter by name, ability or licence", show_label=False)
            view("model-abilities")
        view("shelf")


@feature.action("open-typed", "open-model", "reload-model")
def _open(session: Session, action: Action) -> None:
    host, form = session.backend.host, session[LoadForm]
    latest = host.model or host.opening
    sources = {"open-typed": session.text(SOURCE), "reload-model": latest.options.model if latest else ""}
    source = sources.get(action.name, action.subject).strip()
    parse_source(source)  # Raises at once if the source is invalid.
    options = form.read(source)
    entry = next(entry for entry in list_models(host.model, typed=source) if entry.source == source)
    row = rows.row_of(session, entry, Room.beside(host.model, form.gpus))
    if entry.catalogue and row.cost.precision:
        # The worker cannot count the loaded model's memory as free, and so might choose another precision than shown.
        options = replace(options, precision=row.cost.precision)
    if row.repeated_download:
        session.alert = Alert(row.repeated_download)
    session[Previews].typed = ""
    form.open(options)


@feature.action("check-typed", "check-model")
def _check(session: Session, action: Action) -> None:
    previews = session[Previews]
    source = session.text(SOURCE).strip() if action.name == "check-typed" else action.subject
    parse_source(source)
    if action.name == "check-typed":
        previews.typed = source
    previews.check(source, str(session[LoadForm].values()["provider"]))


@feature.action("free-checkpoint")
def _free(session: Session, action: Action) -> None:
    if freed := session.sessions.without_lock(lambda: free_checkpoint(action.subject)):
        session.alert = Alert(f"Freed {byte_size(freed)}. The model still opens, also without a network.")


@feature.action("unload")
def _unload(session: Session, action: Action) -> None:
    session.backend.host.unload()


@feature.action("delete-model", "delete-build")
def _delete(session: Session, action: Action) -> None:
    host = session.backend.host
    if host.is_opening:
        raise InputError("A model is being opened, and may need these files. Wait for it, or cancel it first.")
    in_use = host.model.folder.path if host.model else None
    if action.name == "delete-build":
        delete_stored(action.subject, in_use)
    for entry in (entry for entry in list_models(host.model) if entry.key == action.subject):
        if entry.is_loaded:
            raise InputError(f"{entry.name} is loaded. Unload it or open another model first.")
        for item in entry.stored:
            delete_stored(item.key, in_use)
        if entry.made_here and entry.folder:
            delete_own_model(entry.folder)
        forget_models(entry.recents)
        session[Previews].typed = ""


@feature.action("report")
def _report(session: Session, action: Action) -> None:
    doctor, host = session[Doctor], session.backend.host

    def examine(task: Task) -> None:
        doctor.report = host.doctor_report(compare=action.subject == "compare")

    if not (doctor.task and doctor.task.running):
        doctor.report, doctor.task = "", host.runner.start(Task("Doctor's report", is_listed=False), examine)
        doctor.subject = _doctors_subject(host)


def _doctors_subject(host: Host) -> object:
    """Returns a value that changes whenever a model is opened, unloaded or moved to another provider."""
    return host.opening, host.is_opening, host.model and host.model.origin


@feature.view("doctor", "Models")
def _doctor(session: Session) -> str:
    doctor, host = session[Doctor], session.backend.host
    is_stale = bool(doctor.report) and doctor.subject != _doctors_subject(host)
    return str(_html.doctor("" if is_stale else doctor.report, doctor.task, host.model, is_stale))
