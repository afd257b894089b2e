"""The Confidence view: a threshold for handing doubtful labels to a person, and the given labels that may be wrong."""

from engine.experiments.confidence import coverage, doubted
from engine.experiments.ranking import reported_cases, variant_score
from engine.experiments.run import Run, Threshold
from playground.experiments.viewer import ResultViewer
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros, parts

_OFFERED = (0, 50, 60, 70, 80, 90, 95, 99)  # In percent.
_DOUBTS_SHOWN = 20
feature = Feature()
_html = macros("experiments/confidence.html")


def confidence_view(viewer: ResultViewer, run: Run) -> str:
    picked, buttons = viewer.variant(run), viewer.variant_buttons(run)
    cases = reported_cases(run, picked)
    if not (points := coverage(variant_score(run, picked, cases, "checks"))):
        why = "This variant has no probabilities. They come with the option labels, which the search sets."
        return str(buttons + parts.notice(why))
    chosen = min(round(100 * run.params(picked).label_threshold), len(points) - 1)
    offered = [(percent, points[percent]) for percent in sorted({*_OFFERED, chosen})]
    where = "held-out" if run.split and cases is run.split.held_out else "scored"
    everything = variant_score(run, picked, None, "checks")
    doubts = [(run.experiment.cases[one.place.case], one) for one in doubted(everything)[:_DOUBTS_SHOWN]]
    threshold = _html.threshold(run.variants.index(picked), points, offered, chosen, where)
    return str(buttons + threshold + _html.doubts(doubts, everything.done // len(run.experiment.seeds)))


@feature.action("choose-threshold")
def _choose_threshold(session: Session, action: Action) -> None:
    saved, (index, percent) = session[ResultViewer].current(), action.numbers()
    saved.add(Threshold(saved.run.variants[index].key, min(max(percent, 0), 100) / 100))
