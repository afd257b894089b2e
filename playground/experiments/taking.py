"""Takes a variant out of its experiment: into the tab's settings, a preset, an export, or onto the bench."""

import itertools
import re
from dataclasses import replace
from weakref import WeakKeyDictionary

from engine import EngineError, GeneratorParams, InputError
from engine.core.options.framing import columns_in
from engine.core.options.params import chosen_values
from engine.core.options.presets import preset_files, save_preset
from engine.core.options.table import OPTIONS
from engine.core.parsing.typed_values import listed
from engine.core.requests.request import Generate
from engine.core.tokens import common_length
from engine.experiments.design import Variant, request_for
from engine.experiments.expected import Expectation, expectation
from engine.experiments.results import ReplyKey
from engine.handle import ModelHandle
from playground.config.bench import Bench
from playground.config.export import Exporting
from playground.config.opening import open_on_bench
from playground.experiments.viewing import Viewing
from playground.settings.controls import UNDO_RESET
from playground.settings.settings import Settings
from playground.store.conversation import Turn, UserMessage
from playground.store.experiments import SavedExperiment
from playground.web.feature import Action, Feature
from playground.web.later import Later
from playground.web.session import Button, Refusal, Remark, Session, SessionState
from playground.web.templates import macros, parts

feature = Feature()
_html = macros("experiments/sides.html")


class Expecting(SessionState):
    """The expected answers of the cases on the bench. A first reply to one is `unvisited` until its token is picked."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.answers: WeakKeyDictionary[UserMessage, str] = WeakKeyDictionary()
        self.odds = Later[Expectation](self.host.runner)
        self.unvisited: Turn | None = None


def _chosen(session: Session, action: Action) -> tuple[SavedExperiment, Variant, GeneratorParams]:
    saved = session[Viewing].current()
    variant = saved.run.variants[action.numbers()[0]]
    return saved, variant, saved.run.experiment.params(variant)


def _other_build(session: Session, saved: SavedExperiment, variant: Variant, index: int) -> tuple[Button, ...]:
    """The way to the model that it ran on, unless that is loaded."""
    model, build = session.backend.host.model, saved.run.build_of(variant)
    is_loaded = model is not None and (build.is_like(model) if build else not variant.build)
    return () if is_loaded else (Button("Open that model", "open-build", index),)


def _own_model(session: Session, saved: SavedExperiment, variant: Variant, action: Action) -> ModelHandle:
    if buttons := _other_build(session, saved, variant, action.numbers()[0]):
        raise Refusal(f"“{variant.name}” ran on another model, precision or provider than is loaded.", *buttons)
    return session.backend.host.current()


@feature.action("open-build")
def _open_build(session: Session, action: Action) -> None:
    saved, variant, _ = _chosen(session, action)
    session.backend.host.open(replace(saved.load, **variant.build))


@feature.action("adopt-variant")
def _adopt(session: Session, action: Action) -> None:
    """Only what was varied changes."""
    (saved, variant, params), settings = _chosen(session, action), session[Settings]
    varied = list(variant.options if saved.run.trials else {name for one in saved.run.variants for name in one.options})
    if variant.preset:
        settings.adopt(params)
    elif varied:
        settings.reset(*varied)
        for name in varied:
            if name in variant.options or settings.params.values[name] != params.values[name]:
                settings.set(name, params.values[name])
    model = session.backend.host.model
    theirs, words = (
        model.folder.with_model_defaults(params) if model else params,
        f"The chat and the Config tab now use “{variant.name}”.",
    )
    if differing := [
        name for name in OPTIONS if settings.params.values[name] != theirs.values[name] and name != "random_seed"
    ]:
        words += f" Yours still differ from the experiment's in {listed(differing)}."
    other = _other_build(session, saved, variant, action.numbers()[0])
    undo = (UNDO_RESET,) * bool(variant.preset or varied)
    session.remark = Remark(words + " It ran on another build than is loaded." * bool(other), "offer", (*other, *undo))


@feature.action("save-variant")
def _save(session: Session, action: Action) -> None:
    saved, variant, params = _chosen(session, action)
    stem, taken = (
        "-".join(re.findall(r"[^\W_]+", saved.title.split(",")[0].rsplit(".", 1)[0])[:3]).lower()[:30],
        preset_files(),
    )
    names = (f"{stem or 'experiment'}-{number}" for number in itertools.count(1))
    name = next(name for name in names if name not in map(str.lower, taken))
    preset = save_preset(name, chosen_values(params), f"“{variant.name}” of {saved.title}.")
    session.remark = Remark(f'Saved as the preset {preset.name}. On the command line it is --preset "{preset.name}".')


@feature.action("export-variant", is_slow=True)
def _export(session: Session, action: Action) -> None:
    with session.sessions.lock:
        saved, variant, params = _chosen(session, action)
        model, exporting = _own_model(session, saved, variant, action), session[Exporting]
    exporting.open(model.folder.with_model_defaults(params), opener="#export-variant")


@feature.action("open-case")
def _open_case(session: Session, action: Action) -> None:
    (saved, variant, params), (_, number, seed) = _chosen(session, action), action.numbers()
    model, case = _own_model(session, saved, variant, action), saved.run.experiment.cases[number]
    result, is_framed = (
        saved.run.results.get(ReplyKey(variant.key, number, seed)),
        bool(columns_in(params.prompt_template)),
    )
    chat = case.chat(result.earlier if result else ())
    messages = request_for(params, case, chat).messages if is_framed else chat
    params = model.folder.with_model_defaults(params.replace(random_seed=seed) if params.random_seed >= 0 else params)
    turn = open_on_bench(session, params, messages, seed, is_framed=is_framed)
    if case.expected:
        session[Expecting].answers[turn.parent], session[Expecting].unvisited = case.expected, turn


@feature.view("expected", "Config")
def _expected(session: Session) -> str:
    bench, expecting, model = session[Bench], session[Expecting], session.backend.host.model
    turn = bench.turn
    if not (turn and (answer := expecting.answers.get(turn.parent)) and model and bench.has_model_of(turn.reply)):
        return ""
    # The odds of an answer depend on the thought before it.
    if turn.reply.running or not turn.reply.params or turn.reply.parts().answer_start != 0:
        return ""
    request = Generate(
        params=turn.reply.params, messages=turn.messages(), is_framed=turn.parent.is_framed, owner=session.owner
    )
    try:
        found = expecting.odds.get(
            (request.params, turn.parent, id(model)), lambda task: expectation(model, request, answer)
        )
    except InputError:  # Such as a constraint that rules it out.
        return str(parts.notice(f"These settings cannot give the expected answer, “{answer}”."))
    except EngineError as error:
        return str(parts.notice(str(error), "error"))
    if not found:
        return ""
    position = common_length(turn.reply.token_ids, found.token_ids)
    if expecting.unvisited is turn:
        expecting.unvisited = None
        bench.pick(position)
    return str(_html.expected(found.text, found.logprob, position, turn.reply.token_ids == found.token_ids))
