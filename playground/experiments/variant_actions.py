"""Handles the buttons on an experiment's variant (one set of settings): use it, save it, export it, open a reply."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import replace

from engine import GeneratorParams, InputError
from engine.core.options.framing import columns_in, fill_placeholders
from engine.core.options.params import chosen_values
from engine.core.options.presets import file_for_preset, preset_files
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import short_name
from engine.evaluation.cases.case import Case
from engine.evaluation.example_pool import example_reply
from engine.experiments.design import Variant, params_for, request_for
from engine.experiments.results import ReplyKey
from engine.handle import ModelHandle
from playground.backend.bundles import ScoredVariant
from playground.board.board import Board
from playground.config.export import ExportDialog, ExportSubject
from playground.config.open_in_config import lend_settings, open_in_config, restore_own_settings
from playground.config.panels import BOARD, shown_panel
from playground.experiments.expected_answer import ExpectedAnswers
from playground.experiments.viewer import ResultViewer
from playground.settings.settings import Settings
from playground.store.experiments import SavedExperiment
from playground.store.pins import store_case_pin
from playground.store.presets import SavedPreset
from playground.web.feature import TABS_FIELD, Action, Feature
from playground.web.session import ActionError, Alert, Button, Session, SessionState
from playground.web.templates import macros

_RAN_ELSEWHERE = "ran on another model, precision or provider than the loaded one"
# The field that keeps the user's earlier settings after "Use these settings", until they undo it or dismiss the offer.
_BEFORE = "before-adopting"
_CASES_PINNED = 4
feature = Feature()
_html = macros("experiments/viewer.html")


class Adoption(SessionState):
    """The model that "Use these settings" last replaced, for Undo."""

    earlier_model: LoadOptions | None = None


def _selected_variant(session: Session, action: Action) -> tuple[SavedExperiment, Variant, GeneratorParams]:
    saved = session[ResultViewer].current()
    variant = saved.run.variants[action.numbers()[0]]
    return saved, variant, saved.run.params(variant)


def _open_build_buttons(session: Session, saved: SavedExperiment, variant: Variant, index: int) -> tuple[Button, ...]:
    """Returns a button that loads the model, precision and provider that `variant` used, or () if they are loaded."""
    model, build = session.backend.host.model, saved.run.build_of(variant)
    is_loaded = model is not None and (build.matches(model) if build else not variant.build)
    return () if is_loaded else (Button("Open that model", "open-build", index),)


def _require_variant_model(session: Session, saved: SavedExperiment, variant: Variant, action: Action) -> ModelHandle:
    """Returns the loaded model. Raises ActionError, with a button to switch, if `variant` ran on a different one."""
    if buttons := _open_build_buttons(session, saved, variant, action.numbers()[0]):
        raise ActionError(f"“{variant.name}” {_RAN_ELSEWHERE}. Open that first, and then press again.", *buttons)
    return session.backend.host.current()


@feature.action("open-build")
def _open_build(session: Session, action: Action) -> None:
    saved, variant, _ = _selected_variant(session, action)
    session.backend.host.open(replace(saved.load, **variant.build))


@feature.action("adopt-variant")
def _adopt(session: Session, action: Action) -> None:
    """Gives the user exactly what a variant ran with: all its settings, and its model, precision and provider."""
    saved, variant, params = _selected_variant(session, action)
    settings, host, adoption = session[Settings], session.backend.host, session[Adoption]
    restore_own_settings(session)
    session.fields[_BEFORE] = json.dumps([variant.name, *settings.snapshot()])
    adoption.earlier_model, params = None, _without_prompt_column(params, saved.run.experiment.cases)
    was_switched_off = settings.take_over(params)
    message = f"The chat and the Config tab now use “{variant.name}”, with all the settings that it ran with."
    if columns := columns_in(params.prompt_template):
        message += f" Its prompt_template has {{{{{columns[0]}}}}}, which only a case can fill. Change it to chat."
    if was_switched_off:
        message += " onnxruntime-genai cannot run some of those, so the switch that hid them is off."
    if _open_build_buttons(session, saved, variant, action.numbers()[0]):
        adoption.earlier_model = host.model.options if host.model else None
        host.open(replace(saved.load, **variant.build))
        message += " Its model is being opened."
    if any(case.tools_column for case in saved.run.experiment.cases):
        message += " The cases brought their own tools, so set tools to use it in the chat."
    session.alert = Alert(message, "offer", (Button("Undo", "undo-adopt"),))


@feature.action("undo-adopt", "keep-adopted")
def _undo_adopt(session: Session, action: Action) -> None:
    if action.name == "undo-adopt" and _BEFORE in session.fields:
        restore_own_settings(session)
        session[Settings].restore(*json.loads(session.text(_BEFORE))[1:])
        if earlier := session[Adoption].earlier_model:
            session.backend.host.open(earlier)
    session.fields.pop(_BEFORE, None)


@feature.view("adopted", "Chat", "Config")
def _undo_offer(session: Session) -> str:
    if session.text(TABS_FIELD) == "Config" and shown_panel(session) == BOARD:
        return ""  # The board has its own Keep and Revert.
    return str(_html.adopted(json.loads(session.text(_BEFORE))[0])) if _BEFORE in session.fields else ""


def _without_prompt_column(params: GeneratorParams, cases: Sequence[Case]) -> GeneratorParams:
    """Writes {{prompt}} in a template that names the prompt's column, unless that would change the examples' text."""
    columns = columns_in(params.prompt_template)
    if (
        not columns
        or params.examples
        or params.example_pool
        or any(case.text_in(name) != case.prompt for case in cases for name in columns)
    ):
        return params
    return params.replace(prompt_template=fill_placeholders(params.prompt_template, lambda name: "{{prompt}}"))


@feature.action("save-variant")
def _save(session: Session, action: Action) -> None:
    saved, variant, params = _selected_variant(session, action)
    taken = {name.lower() for name in preset_files()}
    stem = short_name(saved.cases_name) or "experiment"
    names = (f"{stem}-{number}" for number in itertools.count(1))
    name = next(name for name in names if name not in taken)
    description = f"“{variant.name}” of {saved.title}."
    preset = SavedPreset(session.backend.saver, file_for_preset(name), chosen_values(params), description)
    preset.save()
    if not preset.save_error:  # Otherwise the saver's warning says what is wrong.
        name = preset.file.stem
        model = f' --model "{variant.build["model"]}"' if "model" in variant.build else ""
        session.alert = Alert(f'Saved as the preset {name}. On the command line, use --preset "{name}"{model}.')


@feature.action("export-variant", is_slow=True)
def _export(session: Session, action: Action) -> None:
    with session.sessions.lock:
        saved, variant, params = _selected_variant(session, action)
        model, dialog = _require_variant_model(session, saved, variant, action), session[ExportDialog]
    subject = ExportSubject(model.folder.with_model_defaults(params), ScoredVariant(saved.run, variant, saved.created))
    dialog.open(subject, f'[data-action="export-variant"][data-subject="{action.numbers()[0]}"]')


@feature.action("open-case")
def _open_case(session: Session, action: Action) -> None:
    saved, variant, params = _selected_variant(session, action)
    _, number, seed = action.numbers()
    model, case = _require_variant_model(session, saved, variant, action), saved.run.experiment.cases[number]
    result = saved.run.results.get(ReplyKey(variant.key, number, seed))
    request = request_for(params, case, case.chat(result.earlier if result else ()))
    params = model.folder.with_model_defaults(params.replace(random_seed=seed) if params.random_seed >= 0 else params)
    turn = open_in_config(session, params_for(params, case), request.messages, seed, is_framed=request.is_framed)
    session[Board].opened_cases[turn.parent] = saved, number
    if (experiment := saved.run.experiment).aims_at_answers and example_reply(experiment.scoring, case):
        expected = session[ExpectedAnswers]
        expected.cases[turn.parent], expected.just_opened = (experiment.scoring, case), turn


@feature.action("tune-variant")
def _tune(session: Session, action: Action) -> None:
    """Pins some cases to the board, with a variant's settings. Wrong ones come first, and held-out ones stay unseen."""
    saved, variant, params = _selected_variant(session, action)
    model, run, board = _require_variant_model(session, saved, variant, action), saved.run, session[Board]
    held_out = set(run.split.held_out if run.split else ())
    results = sorted(run.results_of(variant), key=lambda result: (result.is_right is not False, result.place.case))
    numbers = dict.fromkeys([*(result.place.case for result in results), *range(len(run.experiment.cases))])
    usable = [at for at in numbers if at not in held_out and not run.experiment.cases[at].follow_ups]
    if not usable:
        raise InputError("These cases have several turns, and the board writes one. Open a case under Cases instead.")
    board.pin(*(store_case_pin(saved, at) for at in usable[: max(1, min(_CASES_PINNED, board.room))]))
    lend_settings(session, model.folder.with_model_defaults(params))
    session[Settings].keep()
    session.effects.append(("tab", "Config"))
