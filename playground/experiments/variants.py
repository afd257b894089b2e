"""The form's variants: settings that are varied over values, and variants that are listed one by one."""

import re

from engine import InputError
from engine.core.options.table import OPTIONS
from engine.core.requests.load_options import PRECISIONS, PROVIDERS
from engine.experiments.axes import Named, read_axes, read_variant, setting_named
from engine.experiments.design import BUILD_SETTINGS, Axis, Variant
from playground.experiments.items import TAB, add_item, field, items
from playground.settings.box_text import from_box
from playground.settings.settings import Settings
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros

AXES, LISTED, MINE = "axes", "listed-variants", "my settings"
_USUAL_AXES = {"temperature": "0.3, 0.7, 1.1", "repetition_penalty": "1, 1.1, 1.3", "top_p": "0.5, 0.9, 1"}
_SETTINGS = (
    *(name for name in OPTIONS if name not in ("random_seed", "num_samples", "num_return_sequences")),
    *BUILD_SETTINGS,
)
_HINTS = {"precision": ", ".join(PRECISIONS), "provider": ", ".join(PROVIDERS[1:]), "model": "A folder or Hub id"}
feature = Feature()
_html = macros("experiments/variants.html")


def read_changes(typed: str) -> dict[str, object]:
    """Such as `temperature=1.2, top_k=5`. A text runs to the next setting's name after a comma or on a new line."""
    changes, name, at = dict[str, object](), "", 0
    for found in [*re.finditer(r"(^|[,;\s]+)([A-Za-z][\w-]*)\s*=", typed), None]:
        if found and name and _has_editor(name) and not (re.search(r"[,;\n]", found[1]) and _is_setting(found[2])):
            continue
        value = typed[at : found.start() if found else None].strip()
        if value and not name:
            raise InputError(f"{value} has no value. Write changes as temperature=1.2, top_k=5.")
        if name:
            changes[name] = value if _has_editor(name) else value.strip(",;")
        if found:
            if (name := setting_named(found[2])) in changes:
                raise InputError(f"{name} is set twice in one variant. Remove one.")
            at = found.end()
    return changes


def typed_axes(session: Session) -> tuple[Axis, ...]:
    given: list[tuple[str, object]] = []
    for axis in items(session, AXES):
        setting, texts = session.text(field(axis, "setting")), items(session, field(axis, "texts"))
        named = [
            Named(
                (
                    session.text(field(text, "name")).strip(),
                    from_box(OPTIONS[setting], typed) if setting in OPTIONS else typed,
                )
            )
            for text in (texts if _has_editor(setting) else ())
            for typed in [session.text(field(text, "text"))]
        ]
        given.append((setting, named if _has_editor(setting) else session.text(field(axis, "values"))))
    return read_axes(given)


def typed_variants(session: Session) -> tuple[Variant, ...]:
    variants = []
    for number, item in enumerate(items(session, LISTED), 1):
        name, preset, changes = (session.text(field(item, part)) for part in ("name", "preset", "changes"))
        given = {"name": name, "preset": "" if preset == MINE else preset, **read_changes(changes)}
        variant = read_variant(given, number, session[Settings].preset_named)
        variants.append(variant if variant.written or name.strip() else Variant(MINE))
    return tuple(variants)


def add_axis(session: Session) -> str:
    taken = [session.text(field(axis, "setting")) for axis in items(session, AXES)]
    setting = next((name for name in (*_USUAL_AXES, *_SETTINGS) if name not in taken), _SETTINGS[0])
    axis = add_item(session, AXES, {"setting": setting, "values": _USUAL_AXES.get(setting, "")})
    for _ in range(2):
        add_item(session, field(axis, "texts"))
    return axis


def add_variant(session: Session) -> str:
    """The first comes with one to compare it to."""
    if is_first := not items(session, LISTED):
        add_item(session, LISTED, {"preset": MINE})
    return add_item(session, LISTED, {"preset": "creative" if is_first else MINE})


def _is_setting(name: str) -> bool:
    try:
        return bool(setting_named(name))
    except InputError:
        return False


def _has_editor(setting: str) -> bool:
    """Its values are texts, each of which gets a box and a name."""
    return setting == "model" or (setting in OPTIONS and not isinstance(OPTIONS[setting].default, int | float))


@feature.action("add-axis", "add-variant", "add-text")
def _add(session: Session, action: Action) -> None:
    if action.name == "add-axis":
        session.focus(f".field\\:{field(add_axis(session), 'setting')}")
    elif action.name == "add-variant":
        session.focus(f"#{field(add_variant(session), 'changes')}")
    else:
        session.focus(f"#{field(add_item(session, field(action.subject, 'texts')), 'text')}")


@feature.view("variants", TAB)
def _form(session: Session) -> str:
    axes = []
    for axis in items(session, AXES):
        setting = session.text(field(axis, "setting"))
        option = OPTIONS.get(setting)
        is_switch = option is not None and isinstance(option.default, bool)
        usual = "Empty for none" if _has_editor(setting) else "true, false" if is_switch else "1, 2, 3 or 1 to 3 by 0.5"
        hint = _HINTS.get(setting) or (option and option.example) or usual
        axes.append((axis, setting, hint, items(session, field(axis, "texts")) if _has_editor(setting) else None))
    listed = items(session, LISTED)
    presets = [MINE, *session[Settings].preset_names(), *(session.text(field(item, "preset")) for item in listed)]
    alone = [item for item in listed if session.text(field(item, "preset")) != MINE]
    return str(_html.form(axes, _SETTINGS, listed, list(dict.fromkeys(presets)), alone, field))
