"""What follows the sliders: the chart of one token, the verdict on the reply, and the band on each slider's track."""

from functools import partial
from itertools import count, takewhile

from engine import GeneratorParams, InputError, Progress
from engine.bench.stability import StableRange
from engine.bench.what_if import Prediction
from engine.core.options.table import OPTIONS
from engine.core.requests.reply import Reply
from engine.sampling.logprobs import score_token
from engine.text.tokenizer import Tokenizer
from playground.background.tasks import Task
from playground.chat.replying import PAGE_RECORDING
from playground.config.bench import Bench
from playground.config.tokens import token_name
from playground.config.what_if import RANGED_OPTIONS
from playground.settings.settings import Settings
from playground.store.conversation import Turn
from playground.web.feature import Feature
from playground.web.later import Later
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

FORCED_TEXT = "forced-text"
_BEAMS_SHOWN = 8
# The chart goes out first, and a slider that is still moving makes this work needless.
_VERDICT_DELAY, _RANGES_DELAY = 0.04, 0.4
feature = Feature({FORCED_TEXT: ""})
_html = macros("config/what_if_views.html")


class WhatIfState(SessionState):
    """Works out the verdict and the ranges in the background. A range stays while only its own slider moves."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._bench, self._settings = session[Bench], session[Settings]
        self._prediction = Later[Prediction | None](self.host.runner)
        self._ranging = Later[None](self.host.runner)
        self._ranges: dict[str, tuple[object, StableRange | None]] = {}
        self._known_for: object = None
        self._keys: dict[str, object] = {}
        self.last_verdict: tuple[Turn, Prediction] | None = None

    def prediction(self, turn: Turn) -> Prediction | None:
        """None until it is known."""
        params = self._settings.params

        def predict(task: Task) -> Prediction | None:
            task.pause(_VERDICT_DELAY)
            what_if = self._bench.what_if(turn, partial(task.pause, 0))
            return what_if.prediction(params) if what_if else None

        if prediction := self._prediction.get((self._bench.state, params), predict):
            self.last_verdict = (turn, prediction)
        return prediction

    def find_ranges(self) -> None:
        """Not while the model runs, whose cores it would take."""
        bench, params, turn = self._bench, self._settings.params, self._bench.turn
        if (now := (bench.state, params)) != self._known_for:
            self._known_for = now
            self._keys = {name: (now[0], {**params.values, name: None}) for name in RANGED_OPTIONS}
        if (
            not turn
            or bench.is_busy
            or not bench.has_model_of(turn.reply)
            or (self.host.model and not self.host.model.is_idle)
        ):
            self._ranging.cancel()
        else:
            self._ranging.get(now, partial(self._find, turn, params, self._keys))

    def range_of(self, name: str) -> StableRange | None:
        key, found = self._ranges.get(name, (None, None))
        return found if key == self._keys.get(name) else None

    def _find(self, turn: Turn, params: GeneratorParams, keys: dict[str, object], task: Task) -> None:
        task.pause(_RANGES_DELAY)
        what_if = self._bench.what_if(turn, partial(task.pause, 0))
        for name, key in keys.items():
            if what_if and self._ranges.get(name, (None,))[0] != key:
                self._ranges[name] = key, what_if.stable_range(params, name)


def _chart_state(session: Session) -> object:
    bench, turn = session[Bench], session[Bench].turn
    return bench.state, turn and (bench.position(turn.reply), len(turn.reply.beams)), session[Settings].params


@feature.view("bench-chart", "Config", is_live=True, key=_chart_state)
def _chart(session: Session) -> str:
    bench, turn = session[Bench], session[Bench].turn
    if not turn or not (tokenizer := bench.tokenizer(turn.reply)):
        return ""
    reply, position = turn.reply, bench.position(turn.reply)
    beams = _beams(reply, position, session[Settings].params, tokenizer)
    if reply.running:
        return beams
    try:
        choice, problem = bench.choice(turn), ""
    except InputError as error:
        choice, problem = None, str(error)
    written = reply.tokens[position] if choice else None
    return str(_html.chart(position, beams, problem, choice, written, partial(token_name, tokenizer=tokenizer)))


def _beams(reply: Reply, position: int, params: GeneratorParams, tokenizer: Tokenizer) -> str:
    """As they were at the picked token, and ranked by the present length penalty, which need not be the search's."""
    if not (reply.beams and reply.started):
        return ""
    steps, prompt_length = len(reply.beams), reply.started.prompt_tokens
    step = steps if position >= len(reply.tokens) - 1 else min(max(1, position + 1 - reply.start_length), steps)
    beams, rows = reply.beams[step - 1], []
    for state, group in (("ended", beams.ended), ("open", beams.open)):
        scored = [(beam.score(prompt_length, params.length_penalty), beam) for beam in group]
        for score, beam in sorted(scored, key=lambda pair: -pair[0])[:_BEAMS_SHOWN]:
            rows.append((state, " ".join(tokenizer.decode(beam.token_ids).split()), beam, score))
    length = max((len(beam.token_ids) for beam in (*beams.open, *beams.ended)), default=0)
    html: str = _html.beams(rows, length, params.length_penalty)
    return html


@feature.view("bench-verdict", "Config", is_live=True)
def _verdict(session: Session) -> str:
    bench, foresight, turn = session[Bench], session[WhatIfState], session[Bench].turn
    if not turn or turn.reply.running:
        return ""
    reply = turn.reply
    if bench.is_rebuilding and (rebuilt := bench.rebuilt):
        done = Progress(phase="rescoring", done=len(rebuilt.scores), total=len(rebuilt.token_ids))
        return str(_html.rebuilding(rebuilt.progress or done))
    if not reply.tokens:
        return ""
    if not bench.has_model_of(reply):
        return str(_html.other_model(reply.origin.model))
    try:
        session[Settings].checked()
        prediction = foresight.prediction(turn)
    except InputError as error:
        return str(parts.notice(str(error), "warning"))
    if not (reply.prompt and (tokenizer := bench.tokenizer(reply))):
        return str(parts.notice(bench.rebuilt.error if bench.rebuilt else "", "error"))
    last_turn, last = foresight.last_verdict or (None, None)
    shown = prediction or (last if last_turn is turn else None)
    guesses_differ = (
        reply.params and len(set(map(reply.prompt.logits_key, (reply.params, session[Settings].params)))) > 1
    )
    return str(_html.verdict(shown, not prediction, guesses_differ, partial(token_name, tokenizer=tokenizer)))


@feature.view("force", "Config", key=lambda session: (_chart_state(session), session.text(FORCED_TEXT)))
def _force(session: Session) -> str:
    """The odds of the first token of what is typed, and of all of what has been forced here."""
    bench, turn = session[Bench], session[Bench].turn
    if not (turn and turn.reply.tokens and bench.has_model_of(turn.reply) and (what_if := bench.what_if(turn))):
        return ""
    reply, position, name = turn.reply, bench.position(turn.reply), partial(token_name, tokenizer=what_if.tokenizer)
    typed, logits = (
        what_if.tokenizer.encode_inside(text) if (text := session.text(FORCED_TEXT)) else [],
        what_if.logits[position],
    )
    first = None
    if typed and logits is not None and typed[0] < len(logits):
        first = score_token(logits, typed[0], position, 0, PAGE_RECORDING).logprob
    run = [reply.scores.get(at) for at in takewhile(set(reply.forced).__contains__, count(position))]
    return str(_html.force(position, typed, first, run if all(run) else [], name))


@feature.watch("Config")
def _keep_up(session: Session) -> None:
    session[Bench].rebuild_logits()
    session[WhatIfState].find_ranges()


def _band(name: str, session: Session) -> str:
    found, slider = session[WhatIfState].range_of(name), OPTIONS[name].slider
    assert slider
    return str(_html.band(found, *slider[:2])) if found else ""


for _name in RANGED_OPTIONS:
    feature.view(f"{_name}-range", "Config", is_live=True)(partial(_band, _name))
