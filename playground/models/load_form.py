"""The Models tab's expert settings, such as provider and threads, which apply to the next model that is opened."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from engine import EngineError, InputError
from engine.core.parsing.typed_values import read_byte_size, read_int
from engine.core.requests.load_options import PRECISIONS, PROVIDER_TITLES, LoadOptions, read_optional
from engine.doctor import download_provider, gpu_memories, vendor_providers
from playground.background.tasks import Task
from playground.store.recents import remembered
from playground.web.background_value import BackgroundValue
from playground.web.controls import checkbox, container, html, textbox, view
from playground.web.feature import Action, Feature, Value
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

_ARENA = {"as configured": None, "on": True, "off": False}
_PER_MODEL = ("precision", "threads", "memory_limit", "arena")
_SWITCHES = {
    "fallback": ("pg-for-gpu", "Fall back to the CPU if the GPU keeps failing"),
    "metacommands": ("pg-for-dml", "DirectML metacommands (turn off if compiling stalls)"),
    "capture": ("pg-for-dml", "DirectML graph capture (turn off if replies are garbled)"),
    "quick_turns": ("pg-for-dml", "DirectML quick turns (faster in long chats, but a seed may not repeat)"),
}
feature = Feature()
_html = macros("models/load_form.html")


class LoadForm(SessionState):
    """A browser tab's form for load options such as threads. It shows the last load's values until they are edited."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._gpus = BackgroundValue[dict[str, int | None]](self.host.runner)
        self._vendors = BackgroundValue[dict[str, bool]](self.host.runner)
        self.download: Task | None = None

    @property
    def vendors(self) -> dict[str, bool]:
        """Maps each vendor's provider that is offered here to whether it can run without a download."""
        with suppress(EngineError):
            ended = self.download if self.download and not self.download.running else None
            return self._vendors.get(ended, lambda task: vendor_providers()) or {}
        return {}

    @property
    def gpus(self) -> dict[str, int | None]:
        """Maps each GPU execution provider on this computer to its memory in bytes, or None until that is measured."""
        model = self.host.model
        if model and not model.plan.gpus:
            return {}
        try:
            found = self._gpus.get(None, lambda task: gpu_memories())
        except EngineError:  # The banner and the doctor already report a broken runtime.
            found = None
        return dict.fromkeys(model.plan.gpus if model else ()) if found is None else found

    def values(self) -> dict[str, Value]:
        options = self.host.opening.options if self.host.opening else LoadOptions("")
        last: dict[str, Value] = {
            "provider": options.provider,
            "precision": "auto",
            "threads": str(options.threads or ""),
            "arena": next(label for label, value in _ARENA.items() if value == options.arena),
            "memory_limit": f"{options.memory_limit / 1e9:.9g} GB" if options.memory_limit else "",
            **{name: getattr(options, name) for name in _SWITCHES},
        }
        return {name: self.session.fields.get(f"load-{name}", value) for name, value in last.items()}

    def read(self, model: str) -> LoadOptions:
        values: dict[str, Any] = self.values()
        values["threads"] = read_optional("Threads", values["threads"], read_int)
        values["memory_limit"] = read_optional("The memory limit", values["memory_limit"], read_byte_size)
        values["arena"] = _ARENA.get(values["arena"])
        options = LoadOptions(model.strip(), **values)
        # A model keeps its own precision, threads and memory settings, unless the user has edited them.
        own = remembered(options)
        unedited = [name for name in _PER_MODEL if f"load-{name}" not in self.session.fields]
        return replace(options, **{name: getattr(own, name) for name in unedited})

    def estimate(self, model: str) -> LoadOptions:
        """Returns the options that a model would be opened with, or the defaults while the form has a mistake."""
        try:
            return self.read(model)
        except InputError:
            return LoadOptions(model)

    def open(self, options: LoadOptions) -> None:
        self.host.open(options)
        for name in self.values():
            self.session.fields.pop(f"load-{name}", None)


def build() -> None:
    with container("pg-group", name="load-form"):
        html(parts.fold("Expert settings"))
        with container("pg-columns-4"):
            view("providers")
            html(parts.select("load-precision", "Precision", ("auto", *PRECISIONS), "auto: as last time, or what fits"))
            textbox("load-threads", "Threads", info="Empty: one for each core")
            textbox("load-memory_limit", "Memory limit", "Such as 8 GB", info="Empty: all free memory")
            html(parts.select("load-arena", "Memory arena", _ARENA, "Off frees memory sooner"))
        view("provider-downloads")
        for name, (kind, label) in _SWITCHES.items():
            checkbox(f"load-{name}", label, kind)
        html(parts.button("Reload with these settings", "reload-model", kind="plain"))


@feature.show
def _fields(session: Session) -> dict[str, Value]:
    return {f"load-{name}": value for name, value in session[LoadForm].values().items()}


@feature.view("providers", "Models")
def _providers(session: Session) -> str:
    form = session[LoadForm]
    vendors = (name for name, is_here in form.vendors.items() if is_here)
    names = dict.fromkeys(["auto", "cpu", *form.gpus, *vendors, str(form.values()["provider"])])
    return str(_html.providers([(name, PROVIDER_TITLES.get(name, name)) for name in names], form.gpus))


@feature.view("provider-downloads", "Models", is_live=True)
def _provider_downloads(session: Session) -> str:
    form = session[LoadForm]
    missing = {name: PROVIDER_TITLES[name] for name, is_here in form.vendors.items() if not is_here}
    return str(_html.downloads(missing, form.download))


@feature.action("download-provider")
def _download_provider(session: Session, action: Action) -> None:
    form, name = session[LoadForm], action.subject
    if form.vendors.get(name) is False and not (form.download and form.download.running):
        task = Task(f"Downloading {PROVIDER_TITLES[name]}", session.owner)
        form.download = form.host.runner.start(
            task, lambda _: download_provider(name, task.report, task.cancelled.is_set)
        )
