"""Tracks which experiment a browser tab shows, and what is selected in it, and renders its header."""

from contextlib import suppress

from markupsafe import Markup

from engine import EngineError, InputError
from engine.evaluation.tasks.label import Label
from engine.experiments.design import Variant
from engine.experiments.ranking import Basis, bases_of, ranked
from engine.experiments.run import Run
from playground.backend.experiment_task import start_experiment
from playground.experiments.items import TAB
from playground.store.experiments import SavedExperiment
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Session, SessionState
from playground.web.templates import macros
from playground.wording.findings import describe_build, describe_settings, describe_task

_SHOWN = "experiment"
MAX_SIDES, MAX_VARIANTS_SHOWN = 4, 8
feature = Feature()
_html = macros("experiments/viewer.html")


class ResultViewer(SessionState):
    """Tracks which experiment a browser tab shows. `picks` holds what the user selected in it, such as a test case."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._saved: SavedExperiment | None = None
        self.picks: dict[str, str] = {}
        self.compared: SavedExperiment | None = None  # The experiment that the shown one is compared with.
        with suppress(EngineError):
            self._saved = self.backend.experiments.open(session.text(_SHOWN))

    @property
    def saved(self) -> SavedExperiment | None:
        return None if self._saved and self._saved.is_deleted else self._saved

    def show(self, saved: SavedExperiment | None) -> None:
        self._saved, self.picks, self.compared = saved, {}, None
        self.session.fields[_SHOWN] = saved.key if saved else ""

    def basis(self, run: Run) -> Basis:
        """Returns what the user chose to rank the variants by."""
        bases = bases_of(run)
        return next((basis for basis in bases if basis == self.picks.get("basis")), bases[0])

    def current(self) -> SavedExperiment:
        if not (saved := self.saved):
            raise InputError("That experiment has been deleted. Choose another.")
        return saved

    def picked_index(self, name: str, count: int) -> int:
        """Returns the index of the "case", "page" or other `name` that the user selected, clamped to below `count`."""
        return max(0, min(int(self.picks.get(name, 0)), count - 1))

    def variant(self, run: Run) -> Variant:
        """Returns the variant (set of settings) that the user selected, or else the best. `run` must have one."""
        if "variant" in self.picks:
            return run.variants[self.picked_index("variant", len(run.variants))]
        return run.winner or ranked(run, self.basis(run))[0].variant

    def shown_variants(self, run: Run, limit: int) -> list[Variant]:
        """Returns up to `limit` variants to display, in the order that the experiment lists them.

        They are the selected variant and the top scorers or, for an automatic search, its starting point and finalists.
        """
        finalists = [run.variants[one.trial] for one in run.finalists.values()]
        others = [run.variants[0], run.winner, *finalists] if run.trials else [one.variant for one in ranked(run)]
        keys = list(dict.fromkeys(variant.key for variant in (self.variant(run), *others) if variant))[:limit]
        return [variant for variant in run.variants if variant.key in keys]

    def variant_buttons(self, run: Run) -> Markup:
        """Renders the buttons that select a variant, for a view that shows one at a time."""
        picked, shown = self.variant(run), self.shown_variants(run, MAX_VARIANTS_SHOWN)
        return Markup(_html.variants([(run.variants.index(one), one.name, one is picked) for one in shown]))

    def views(self, run: Run) -> list[str]:
        """Returns the names of the displays, such as "Ranking", that suit these results. The first is the default."""
        experiment = run.experiment
        views = ["Ranking", "Cases", "Side by side"]
        if isinstance(experiment.task, Label):
            views.append("Confusion")
        if any(experiment.params(variant).labels for variant in run.variants[:100]):
            views.append("Confidence")
        if len(experiment.variants) > 1 or (run.winner and run.winner is not run.variants[0]):
            views.append("Rate pairs")
        if self.compared and not self.compared.is_deleted:
            views.append("Changes")
        if 1 <= len(experiment.axes) <= 2 and len(experiment.listed) <= 1 and not experiment.optimize:
            views.insert(0 if len(experiment.axes) == 2 else 1, "Heat map")
        if experiment.size == len(experiment.variants) <= MAX_SIDES:
            views.insert(0, "Side by side")
        if experiment.is_fidelity:
            views.insert(0, "Fidelity")
        return list(dict.fromkeys(views))

    def view(self, run: Run) -> str:
        views = self.views(run)
        return self.picks["view"] if self.picks.get("view") in views else views[0]


@feature.view("experiment", TAB, is_live=True)
def _head(session: Session) -> str:
    viewer = session[ResultViewer]
    if not (saved := viewer.saved):
        return str(_html.welcome())
    notices = [*(saved.task.notices if saved.task else ()), *saved.run.notices]
    experiment, model = saved.run.experiment, next(iter(saved.run.builds.values()), None)
    about = describe_task(experiment)
    if not experiment.replies:
        has_one_build = model and not any(variant.build for variant in experiment.variants)
        about += f" It started from {describe_settings(experiment.base)}."
        about += f" The model is {describe_build(model)}." if model and has_one_build else ""
    return str(_html.head(saved, about, notices, viewer.views(saved.run), viewer.view(saved.run)))


@feature.action("pick-result")
def _pick(session: Session, action: Action) -> None:
    """Records what the user selected in the results. `action.subject` is text such as `case=3,view=Side by side`."""
    session[ResultViewer].picks |= dict(pick.split("=") for pick in action.subject.split(","))


@feature.action("stop-experiment", "resume-experiment")
def _stop_or_resume(session: Session, action: Action) -> None:
    saved = session[ResultViewer].current()
    if action.name == "stop-experiment" and saved.task:
        saved.task.cancel()
    elif action.name == "resume-experiment" and not saved.is_running:
        start_experiment(session.backend.host, saved, session.owner)


@feature.watch(TAB)
def _follow_other_apps(session: Session) -> None:
    if saved := session[ResultViewer].saved:
        with suppress(OSError):
            saved.catch_up()


@feature.action("show-experiments", "show-shipping")
def _show_tab(session: Session, action: Action) -> None:
    """Handles the steps Score and Ship of an empty chat."""
    session.effects.append(("tab", TAB))
    if action.name == "show-shipping":
        saved = session[ResultViewer].saved
        start = "Choose a variant" if saved else "Run your cases or a sample first. Then choose a variant"
        result = "You get the model, with Python and C# that give the scored replies."
        session.alert = Alert(f"{start}, and press Export. {result}")
        if saved:
            session[ResultViewer].picks["view"] = "Ranking"
