"""The user's own verdicts: overruling a check, rating pairs of replies blind, and having a model judge the pairs."""

import time

from engine import InputError
from engine.experiments.design import Judge
from engine.experiments.results import ReplyKey
from engine.experiments.run import Overruling, Pair, Run, Vote
from engine.experiments.voting import pair_id, pairs_of, replies_of
from playground.backend.experiment_task import start_experiment
from playground.experiments.viewer import ResultViewer
from playground.store.recents import recent_models
from playground.web.feature import Action, Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros
from playground.wording.findings import describe_judge

_SHARES = {"first": 1.0, "tie": 0.5, "second": 0.0}
_MODELS_OFFERED = 4
feature = Feature({"rubric": "", "judge-model": ""})
_html = macros("experiments/rating.html")


class Rating(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._pairs: tuple[object, list[Pair]] = None, []

    def pairs(self, run: Run) -> list[Pair]:
        if self._pairs[0] != (key := (run, len(run.results), run.ending)):
            self._pairs = key, pairs_of(run)
        return self._pairs[1]


def rate_pairs(viewer: ResultViewer, run: Run) -> str:
    """Shows the next pair that nobody has rated, without the names of its variants."""
    votes, is_running = run.votes.get(None, {}), viewer.current().is_running
    # While replies are still coming, the next pair would keep changing.
    pairs = [] if is_running and not run.ending else viewer.session[Rating].pairs(run)
    pair = next((pair for pair in pairs if pair not in votes), None)
    shown = pair and (pair_id(pair), run.experiment.cases[pair.case], replies_of(run, pair))
    models = [options.model for options in recent_models() if options.model != viewer.current().load.model]
    judging = _html.judge(run.judge, describe_judge(run), models[:_MODELS_OFFERED], is_running) if pairs else ""
    return str(_html.pair(shown, len(votes), len(pairs), is_running and not run.ending) + judging)


@feature.action("vote")
def _vote(session: Session, action: Action) -> None:
    saved, (name, choice) = session[ResultViewer].current(), action.subject.split()
    pair = next((pair for pair in session[Rating].pairs(saved.run) if pair_id(pair) == name), None)
    if pair and pair not in saved.run.votes.get(None, {}):
        saved.add(Vote(pair, _SHARES[choice]))


@feature.action("undo-vote")
def _undo_vote(session: Session, action: Action) -> None:
    saved = session[ResultViewer].current()
    if votes := saved.run.votes.get(None):
        saved.add(Vote(next(reversed(votes)), None))


@feature.action("choose-judge")
def _choose_judge(session: Session, action: Action) -> None:
    session.fields["judge-model"] = action.subject


@feature.action("start-judge")
def _start_judge(session: Session, action: Action) -> None:
    saved = session[ResultViewer].current()
    judge = Judge(session.text("judge-model").strip(), session.text("rubric").strip())
    if not (judge.model and judge.rubric):
        raise InputError("A judge needs a rubric and a model. Fill in both.")
    if not saved.run.ending:
        raise InputError("The experiment is unfinished. Resume it first.")
    if not saved.is_running:
        saved.add(judge)
        start_experiment(session.backend.host, saved, session.owner)


@feature.action("overrule")
def _overrule(session: Session, action: Action) -> None:
    """`subject` has a variant's index, a case, a seed, and 1 for right, 0 for wrong or -1 for the check's verdict."""
    saved, (index, case, seed, verdict) = session[ResultViewer].current(), action.numbers()
    result = saved.run.results[ReplyKey(saved.run.variants[index].key, case, seed)]
    saved.add(Overruling(case, result.answer.strip(), None if verdict < 0 else bool(verdict), time.time()))
