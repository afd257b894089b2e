"""Shows on the Config tab how likely an opened case's expected answer is, and where the reply leaves it."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from engine import EngineError, InputError
from engine.core.requests.request import Generate
from engine.core.tokens import common_prefix_length
from engine.evaluation.cases.case import Case
from engine.evaluation.checks.verdict import Attempt
from engine.evaluation.scoring import Scoring
from engine.evaluation.tasks.extraction import Extraction
from engine.evaluation.tasks.number import Number
from engine.experiments.expected import ScoredAnswer, score_correction, score_expected_answer
from playground.background.tasks import Task
from playground.config.bench import Bench
from playground.config.panels import IN_REPLY
from playground.store.conversation import Turn, UserMessage
from playground.web.background_value import BackgroundValue
from playground.web.feature import Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

feature = Feature()
_html = macros("experiments/side_by_side.html")


class Wanted(NamedTuple):
    """What an opened case's reply should be. For a field, `text` is the reply up to it, with its right value."""

    text: str
    name: str = ""  # The field's name.
    value: str = ""


class ExpectedAnswers(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.cases: WeakKeyDictionary[UserMessage, tuple[Scoring, Case]] = WeakKeyDictionary()
        self.scored = BackgroundValue[ScoredAnswer](self.host.runner)
        self.just_opened: Turn | None = None  # Set until the token that diverges from the answer has been selected.


def _wanted(scoring: Scoring, case: Case, reply: str) -> Wanted:
    """Returns the expected answer or, if the reply is JSON with a wrong field, the first such field in it."""
    if isinstance(task := scoring.task, Extraction):
        wrong = [part for part in task.test_for(case)(Attempt(reply)).parts if not part.is_right]
        found = [
            Wanted(text, one.name, one.expected)
            for one in wrong
            if (text := task.corrected_start(case, reply, one.name))
        ]
        if found or not wrong:
            return min(found, key=lambda one: reply.find(f'"{one.name}"'), default=Wanted(reply))
    return Wanted(task.shown(case) if isinstance(task, Number) else task.ideal_reply(case))


@feature.view("expected", IN_REPLY)
def _expected(session: Session) -> str:
    """Renders, for a test case on the Config tab, its expected answer's probability and where the reply leaves it."""
    bench, expected, model = session[Bench], session[ExpectedAnswers], session.backend.host.model
    turn = bench.turn
    if not (turn and (opened := expected.cases.get(turn.parent)) and model and bench.has_model_of(turn.reply)):
        return ""
    # A reply with a thought is skipped, since the answer's probability would depend on that thought.
    if turn.reply.running or not turn.reply.params or turn.reply.parts().answer_start != 0:
        return ""
    request = Generate(
        params=turn.reply.params, messages=turn.messages(), is_framed=turn.parent.is_framed, owner=session.owner
    )
    wanted, ids = _wanted(*opened, turn.reply.text), turn.reply.token_ids
    answer = wanted.value or wanted.text

    def score(task: Task) -> ScoredAnswer:
        if wanted.name or wanted.text == turn.reply.text:
            return score_correction(model, request, ids, wanted.text)
        return score_expected_answer(model, request, wanted.text)

    try:
        found = expected.scored.get((request.params, turn.parent, id(model), wanted), score)
    except InputError:  # For example, a regex or schema rules the answer out.
        return str(parts.notice(f"With these settings the model cannot give the expected answer, “{answer}”."))
    except EngineError as error:
        return str(parts.notice(str(error), "error"))
    if not found:
        return ""
    position = common_prefix_length(turn.reply.token_ids, found.token_ids)
    if expected.just_opened is turn:
        expected.just_opened = None
        bench.pick(position)
    shown = wanted.value if wanted.name else found.text
    return str(_html.expected(wanted.name or "answer", shown, found.logprob, position, ids == found.token_ids))
