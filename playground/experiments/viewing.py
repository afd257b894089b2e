"""The experiment that a tab has on show, its head, and the list of saved ones."""

import time
from contextlib import suppress

from engine import EngineError, InputError
from engine.experiments.design import Variant
from engine.experiments.ranking import ranked
from engine.experiments.run import Run
from playground.backend.experiment_task import start
from playground.experiments.items import TAB
from playground.store.experiments import SavedExperiment
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros

_SHOWN = "experiment"
_DISK_SECONDS = 10
MOST_SIDES = 4
feature = Feature()
_html = macros("experiments/viewing.html")


class Viewing(SessionState):
    """`picks` are what was chosen within the results: a view, a variant, a case, a seed, a score or a page."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saved: SavedExperiment | None = None
        self.picks: dict[str, str] = {}
        with suppress(EngineError):
            self._saved = self.backend.experiments.open(session.text(_SHOWN))

    @property
    def saved(self) -> SavedExperiment | None:
        return None if self._saved and self._saved.is_deleted else self._saved

    def show(self, saved: SavedExperiment) -> None:
        self._saved, self.picks, self.session.fields[_SHOWN] = saved, {}, saved.key

    def current(self) -> SavedExperiment:
        if not (saved := self.saved):
            raise InputError("That experiment has been deleted. Choose another.")
        return saved

    def number(self, name: str, count: int) -> int:
        """A picked index, within range."""
        return max(0, min(int(self.picks.get(name, 0)), count - 1))

    def variant(self, run: Run) -> Variant | None:
        """The picked one, or else the best."""
        if "variant" in self.picks:
            return run.variants[self.number("variant", len(run.variants))]
        return run.winner or next((one.variant for one in ranked(run)), None)

    def leading(self, run: Run, most: int) -> list[Variant]:
        """The picked one and the best, or a search's start and winner, in their own order."""
        others = [run.variants[0], run.winner] if run.trials else [one.variant for one in ranked(run)]
        keys = list(dict.fromkeys(variant.key for variant in (self.variant(run), *others) if variant))[:most]
        return [variant for variant in run.variants if variant.key in keys]

    def views(self, run: Run) -> list[str]:
        """Those that suit it. The first is shown unless another is picked."""
        experiment = run.experiment
        views = ["Ranking", "Cases", "Side by side", *["Confusion"] * bool(experiment.labels)]
        if 1 <= len(experiment.axes) <= 2 and not experiment.listed[1:] and not experiment.optimize:
            views.insert(0 if experiment.axes[1:] else 1, "Heat map")
        if experiment.size == len(experiment.variants) <= MOST_SIDES:
            views.insert(0, "Side by side")
        return list(dict.fromkeys(["Precision"] * experiment.is_fidelity + views))

    def view(self, run: Run) -> str:
        views = self.views(run)
        return self.picks["view"] if self.picks.get("view") in views else views[0]


@feature.view("experiment", TAB, is_live=True)
def _head(session: Session) -> str:
    viewing = session[Viewing]
    if not (saved := viewing.saved):
        return str(_html.welcome())
    notes = [*(saved.task.notices if saved.task else ()), *(note.text for note in saved.run.notes)]
    return str(_html.head(saved, notes, viewing.views(saved.run), viewing.view(saved.run)))


def _list_state(session: Session) -> object:
    saved = session[Viewing].saved
    moment = None if session.backend.host.runner.running() else time.monotonic() // _DISK_SECONDS
    return session.actions, saved and saved.key, moment


@feature.view("saved-experiments", TAB, key=_list_state)
def _list(session: Session) -> str:
    saved, listing = session[Viewing].saved, session.backend.experiments.listing()
    rows = [(item, time.strftime("%d %b, %H:%M", time.localtime(item.created))) for item in listing]
    return str(_html.saved(rows, saved and saved.key)) if rows else ""


@feature.action("pick-result")
def _pick(session: Session, action: Action) -> None:
    """Its subject is such as `case=3,view=Side by side`."""
    session[Viewing].picks |= dict(pick.split("=") for pick in action.subject.split(","))


@feature.action("open-experiment", is_slow=True)
def _open(session: Session, action: Action) -> None:
    saved = session.backend.experiments.open(action.subject)
    with session.sessions.lock:
        session[Viewing].show(saved)
    session.effects.append(("reveal", "[data-view=experiment]"))


@feature.action("stop-experiment", "resume-experiment")
def _stop_or_resume(session: Session, action: Action) -> None:
    saved = session[Viewing].current()
    if action.name == "stop-experiment" and saved.task:
        saved.task.cancel()
    elif action.name == "resume-experiment" and not saved.is_running:
        start(session.backend.host, saved, session.owner)


@feature.action("delete-experiment", is_slow=True)
def _delete(session: Session, action: Action) -> None:
    session.backend.experiments.delete(action.subject)


@feature.watch(TAB)
def _save_again(session: Session) -> None:
    if (saved := session[Viewing].saved) and saved.save_error:
        saved.save()
