"""Builds the slider, checkbox or text box for each generation option, and the note shown under it."""

import json
from functools import partial

import gradio as gr

from engine.core.notices import texts_of
from engine.core.options.params import fixes_for, schema_notices
from engine.core.options.table import OPTIONS
from engine.evaluation.example_pool import kept_pool, load_pool
from engine.shipping.obstacles import can_ship
from playground.settings.box_text import describe_fixes, short_value
from playground.settings.settings import SHIP_ONLY, TENSOR_LOG, Settings, option_field
from playground.store.uploads import only_upload
from playground.web.controls import bind, container, control_arguments, html, upload_button
from playground.web.feature import Action, Feature, Value
from playground.web.session import Alert, Button, Session
from playground.web.templates import macros, parts
from playground.wording.basics import count, shorten

_POOL = "example_pool"
UNDO_RESET = Button("Undo", "undo-reset")
feature = Feature({SHIP_ONLY: False, TENSOR_LOG: False})
_html = macros("settings/settings.html")


def add_control(name: str, foot: str = "", *, in_side_panel: bool = False) -> None:
    """Adds a generation option's input, and under it its note and the HTML `foot`. The side panel omits help."""
    option = OPTIONS[name]
    arguments = {"label": name, "elem_id": name, "info": option.help, **control_arguments()}
    if in_side_panel:
        arguments |= {"elem_id": f"side-{name}", "info": None}
    with container("pg-option") if can_ship(name) else container("pg-option", "pg-not-in-genai"):
        if isinstance(option.default, bool):
            bind(option_field(name), gr.Checkbox(option.default, **arguments))
        elif option.slider:
            low, high, step = option.slider
            bind(option_field(name), gr.Slider(low, high, option.default, step=step, buttons=[], **arguments))
        elif isinstance(option.default, int):
            bind(option_field(name), gr.Textbox(max_lines=1, **arguments))
        else:
            hint = option.placeholder or (f"For example: {option.example}" if option.example else "")
            hint = hint or ("Empty uses the model's own" if in_side_panel else "")
            if type(option.default) is tuple:
                hint = option.placeholder or r"One on each line; \n is a line break"
            bind(option_field(name), gr.Textbox(lines=2, max_lines=8, placeholder=hint, **arguments))
        if name == _POOL:
            with container(f"files:{_POOL}", name="pool-upload"):
                upload_button(_POOL, "Choose a file")
        html(parts.slot(f"{name}-note") + foot, "pg-option-foot")


@feature.show
def _boxes(session: Session) -> dict[str, Value]:
    settings = session[Settings]
    settings.follow_preset_file()
    return {"preset": settings.preset.name, **{option_field(name): settings.box_value(name) for name in OPTIONS}}


@feature.edit(*map(option_field, OPTIONS))
def _type_in(session: Session, field: str, typed: Value) -> None:
    session[Settings].set_typed(field.removeprefix(option_field("")), typed)


@feature.edit("preset")
def _choose_preset(session: Session, field: str, name: Value) -> None:
    settings = session[Settings]
    settings.preset = settings.preset_named(str(name))
    if names := list(settings.overrides):
        words = f"You still override {count(len(names), 'option')} of the preset {name}: {', '.join(names)}."
        session.alert = Alert(words, "offer", (Button("Use the preset alone", "reset-option"),))


@feature.action("reset-option")
def _reset(session: Session, action: Action) -> None:
    settings, names = session[Settings], action.subject.split()
    changed = [name for name in names or OPTIONS if settings.is_changed(name)]
    settings.reset(*names)
    # Undo is offered for typed text, which is hard to enter again, but not for a single slider.
    if changed and not (names and OPTIONS[names[0]].slider):
        session.alert = Alert(f"Reset {', '.join(changed)}.", buttons=(UNDO_RESET,))


@feature.action("undo-reset")
def _undo_reset(session: Session, action: Action) -> None:
    session[Settings].undo_reset()


@feature.action("use-example")
def _use_example(session: Session, action: Action) -> None:
    if not session[Settings].box_value(action.subject):
        session[Settings].set_typed(action.subject, json.dumps(json.loads(OPTIONS[action.subject].example), indent=1))


@feature.action(f"attach-{_POOL}", is_slow=True)
def _attach_pool(session: Session, action: Action) -> None:
    with session.sessions.lock:
        template = session[Settings].params.prompt_template
    with only_upload(action.text) as path:
        name = kept_pool(str(path), template=template)
    pool = load_pool(name).entries
    first = f"“{shorten(pool[0].prompt, 60)}”, answered by “{shorten(pool[0].expected, 60)}”"
    with session.sessions.lock:
        session[Settings].set(_POOL, name)
        session.alert = Alert(f"example_pool has {count(len(pool), 'example')}. The first is {first}.")


@feature.action("fix-option")
def _fix(session: Session, action: Action) -> None:
    """Makes the option named in `action.subject` take effect, by changing the other options that disable it."""
    for name, value in fixes_for(session[Settings].params, action.subject).items():
        session[Settings].set(name, value)


@feature.view("preset", "Chat", "Config")
def _preset(session: Session) -> str:
    settings = session[Settings]
    changed = [name for name in OPTIONS if settings.is_changed(name) and not settings.is_disabled(name)]
    return str(
        _html.preset(settings.preset_names(), settings.preset, changed, settings.ship_only, settings.preset_error)
    )


def _note(name: str, session: Session) -> str:
    """Renders the note under an option: what its value was changed from, and any reason why it is unused."""
    settings, model = session[Settings], session.backend.host.model
    params, error, fix = settings.params, settings.errors.get(name, ""), ""
    note = params.why_inert(name) or ""
    if note and (fixes := fixes_for(params, name)):
        fix = describe_fixes(fixes)
    elif name == "allow_partial_schema" and params.allow_partial_schema:
        note = " ".join(texts_of(schema_notices(params)))
    elif model and OPTIONS[name].group in ("Chat format", "Thinking and tools"):
        note = note or " ".join(texts_of(settings.chat_format(model).option_notices(params).get(name, ())))
    elif settings.ship_only and (why := settings.why_unsupported(name)):
        note = f"Off: {why}."
    elif model and name == "speculate" and (why := model.loaded.abilities.why_no_speculation):
        note = f"No effect: {why}."
    elif model and model.provider == "dml" and name in ("num_beams", "num_samples") and params.values[name] > 1:
        note = note or "DirectML cannot run a batch, so beams and samples run one by one, which is slower."
    note = " ".join(filter(None, [note, settings.export_obstacle(name)]))
    is_conflict = bool((inert := OPTIONS[name].inert(params)) and inert.is_conflict)
    origin, mark = _origin_mark(settings, name)
    is_blank = name == "tools" and not (settings.box_value(name) or settings.is_disabled(name))
    example = str(parts.button("Fill in this example", "use-example", name)) if is_blank else ""
    return str(_html.note(name, origin, mark, can_ship(name), error, note, is_conflict, fix)) + example


def _origin_mark(settings: Settings, name: str) -> tuple[str, str]:
    """Returns the layer that an option's value comes from, and its label. The preset and the defaults need none."""
    origin = settings.params.origin(name)
    if origin != "override":
        return origin, "from the model's config" if origin == "model" else ""
    value, before = settings.params.values[name], settings.without_override(name)
    return origin, "fixed at this value" if value == before else f"changed from {short_value(before)}"


def _note_key(session: Session) -> object:
    settings, model = session[Settings], session.backend.host.model
    return settings.version, model and model.provider, *settings.errors.items()


for _name in OPTIONS:
    _tabs = ("Chat", "Config") if OPTIONS[_name].in_side_panel else ("Config",)
    feature.view(f"{_name}-note", *_tabs, key=_note_key)(partial(_note, _name))
