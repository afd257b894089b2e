"""Renders what changes as an option's slider moves: token probabilities, and whether the reply would differ."""

from functools import partial
from itertools import count, takewhile

from markupsafe import Markup

from engine import GeneratorParams, InputError, Progress
from engine.bench.stability import StableRange
from engine.bench.what_if import Prediction
from engine.core.options.table import OPTIONS
from engine.core.requests.reply import Reply
from engine.sampling.logprobs import score_token
from engine.text.tokenizer import Tokenizer
from playground.background.tasks import Task
from playground.chat.reply_task import PAGE_RECORDING
from playground.config.bench import Bench
from playground.config.panels import IN_REPLY, REPLY, shown_panel
from playground.config.tokens import token_name
from playground.config.what_if import RANGED_OPTIONS
from playground.settings.settings import Settings
from playground.store.conversation import Turn
from playground.web.background_value import BackgroundValue
from playground.web.feature import Feature
from playground.web.session import Session, SessionState
from playground.web.templates import macros, parts

FORCED_TEXT = "forced-text"
_BEAMS_SHOWN = 8
# Seconds to wait before background work, so that the chart is sent first and a moving slider cancels the work early.
_PREDICTION_DELAY, _RANGES_DELAY = 0.04, 0.4
feature = Feature({FORCED_TEXT: ""})
_html = macros("config/what_if_views.html")


class WhatIfState(SessionState):
    """Computes in the background how the current settings would change the reply shown on the Config tab.

    It also finds each slider's stable range: the values that keep the reply the same. Moving a slider keeps its range.
    """

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._bench, self._settings = session[Bench], session[Settings]
        self._prediction = BackgroundValue[Prediction | None](self.host.runner)
        self._range_work = BackgroundValue[None](self.host.runner)
        self._ranges: dict[str, tuple[object, StableRange | None]] = {}
        self._last_inputs: object = None
        self._range_keys: dict[str, object] = {}
        self.last_prediction: tuple[Turn, Prediction] | None = None

    def prediction(self, turn: Turn) -> Prediction | None:
        """Returns how the current settings would change a turn's reply, or None while that is being computed."""
        params = self._settings.params

        def predict(task: Task) -> Prediction | None:
            task.pause(_PREDICTION_DELAY)
            what_if = self._bench.what_if(turn, partial(task.pause, 0))
            return what_if.prediction(params) if what_if else None

        if prediction := self._prediction.get((self._bench.state, params), predict):
            self.last_prediction = (turn, prediction)
        return prediction

    def find_ranges(self) -> None:
        """Starts finding each slider's range of values that keeps the reply the same. Cancels if the model is busy."""
        bench, params, turn = self._bench, self._settings.params, self._bench.turn
        if (inputs := (bench.state, params)) != self._last_inputs:
            self._last_inputs = inputs
            self._range_keys = {name: (inputs[0], {**params.values, name: None}) for name in RANGED_OPTIONS}
        model = self.host.model
        is_wanted = shown_panel(self.session) == REPLY and not bench.is_busy
        if turn and is_wanted and bench.has_model_of(turn.reply) and model and model.is_idle:
            self._range_work.get(inputs, partial(self._compute_ranges, turn, params, self._range_keys))
        else:
            self._range_work.cancel()

    def range_of(self, name: str) -> StableRange | None:
        key, found = self._ranges.get(name, (None, None))
        return found if key == self._range_keys.get(name) else None

    def _compute_ranges(self, turn: Turn, params: GeneratorParams, keys: dict[str, object], task: Task) -> None:
        task.pause(_RANGES_DELAY)
        what_if = self._bench.what_if(turn, partial(task.pause, 0))
        for name, key in keys.items():
            if what_if and self._ranges.get(name, (None,))[0] != key:
                self._ranges[name] = key, what_if.stable_range(params, name)


def _chart_key(session: Session) -> object:
    bench, turn = session[Bench], session[Bench].turn
    return bench.state, turn and (bench.position(turn.reply), len(turn.reply.beams)), session[Settings].params


@feature.view("bench-chart", IN_REPLY, is_live=True, key=_chart_key)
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
        choice, problem = None, f"The reply above was made with other settings. {error}"
    actual = reply.tokens[position] if choice else None
    name, is_drawn = partial(token_name, tokenizer=tokenizer), session[Settings].params.num_beams == 1
    return str(_html.chart(position, beams, problem, choice, actual, name, is_drawn))


def _beams(reply: Reply, position: int, params: GeneratorParams, tokenizer: Tokenizer) -> str:
    """Renders beam search's hypotheses at the selected token, re-ranked with the current length_penalty setting."""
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
    return Markup(_html.beams(rows, length, params.length_penalty))


@feature.view("bench-verdict", IN_REPLY, is_live=True)
def _verdict(session: Session) -> str:
    bench, state, turn = session[Bench], session[WhatIfState], session[Bench].turn
    if not turn or turn.reply.running:
        return ""
    reply = turn.reply
    if bench.is_rebuilding and (rescored := bench.rescored):
        done = Progress(phase="rescoring", done=len(rescored.scores), total=len(rescored.token_ids))
        return str(_html.rebuilding(rescored.progress or done))
    if not reply.tokens:
        return ""
    if not bench.has_model_of(reply):
        return str(_html.other_model(reply.origin.model))
    try:
        session[Settings].validated_params()
        prediction = state.prediction(turn)
    except InputError as error:
        return str(parts.notice(str(error), "warning"))
    if not (reply.prompt and (tokenizer := bench.tokenizer(reply))):
        return str(parts.notice(bench.rescored.error if bench.rescored else "", "error"))
    last_turn, last = state.last_prediction or (None, None)
    shown = prediction or (last if last_turn is turn else None)
    logits_key = reply.prompt.logits_key
    drafts_differ = reply.params and logits_key(reply.params) != logits_key(session[Settings].params)
    return str(_html.verdict(shown, not prediction, drafts_differ, partial(token_name, tokenizer=tokenizer)))


@feature.view("force", IN_REPLY, key=lambda session: (_chart_key(session), session.text(FORCED_TEXT)))
def _force(session: Session) -> str:
    """Renders the box for inserting text into a reply, with the probability of its first token and earlier inserts."""
    bench, turn = session[Bench], session[Bench].turn
    if not (turn and turn.reply.tokens and bench.has_model_of(turn.reply) and (what_if := bench.what_if(turn))):
        return ""
    reply, position, name = turn.reply, bench.position(turn.reply), partial(token_name, tokenizer=what_if.tokenizer)
    text, logits = session.text(FORCED_TEXT), what_if.logits[position]
    typed = what_if.tokenizer.encode_mid_reply(text) if text else []
    first = None
    if typed and logits is not None and typed[0] < len(logits):
        first = score_token(logits, typed[0], position, 0, PAGE_RECORDING).logprob
    forced = set(reply.forced)
    scores = [reply.scores.get(at) for at in takewhile(lambda at: at in forced, count(position))]
    return str(_html.force(position, typed, first, scores if all(scores) else [], name))


@feature.watch("Config")
def _start_background_work(session: Session) -> None:
    if shown_panel(session) == REPLY:
        session[Bench].rebuild_logits()
    session[WhatIfState].find_ranges()


def _range_band(name: str, session: Session) -> str:
    found, slider = session[WhatIfState].range_of(name), OPTIONS[name].slider
    assert slider
    return str(_html.band(found, *slider[:2])) if found and shown_panel(session) == REPLY else ""


for _name in RANGED_OPTIONS:
    feature.view(f"{_name}-range", "Config", is_live=True)(partial(_range_band, _name))
