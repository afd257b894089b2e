"""The Variants section of the experiment form: settings to vary (the axes), and variants listed one by one."""

import re

from engine import InputError
from engine.core.options.table import OPTIONS
from engine.core.requests.load_options import PRECISIONS, PROVIDERS
from engine.experiments.axes import find_setting, read_axes, read_variant
from engine.experiments.design import BUILD_SETTINGS, SET_BY_SEEDS, Axis, Variant
from playground.experiments.items import TAB, add_item, field, items
from playground.settings.box_text import from_box
from playground.settings.sections import sections
from playground.settings.settings import Settings
from playground.web.feature import Action, Feature
from playground.web.session import Session
from playground.web.templates import macros

AXES, LISTED, MY_SETTINGS = "axes", "listed-variants", "my settings"
_DEFAULT_AXES = {"temperature": "0.2, 0.8, 1.4", "repetition_penalty": "1, 1.1, 1.3", "top_p": "0.5, 0.9, 1"}
_GROUPS = {"Model": list(BUILD_SETTINGS)}
_GROUPS |= {title: [name for name in names if name not in SET_BY_SEEDS] for title, names in sections().items()}
_SETTINGS = [name for name in OPTIONS if name not in SET_BY_SEEDS]
_HINTS = {"precision": ", ".join(PRECISIONS), "provider": ", ".join(PROVIDERS[1:]), "model": "A folder or Hub id"}
feature = Feature()
_html = macros("experiments/variants.html")


def read_changes(typed: str) -> dict[str, object]:
    """Parses text such as `temperature=1.2, top_k=5` into a dict from setting name to unvalidated value.

    A text value ends only where a comma, semicolon or line break is followed by the name of a setting and `=`.
    """
    changes, name, at = dict[str, object](), "", 0
    for found in [*re.finditer(r"(^|[,;\s]+)([A-Za-z][\w-]*)\s*=", typed), None]:
        if found and name and _takes_text(name) and not (re.search(r"[,;\n]", found[1]) and _is_setting(found[2])):
            continue
        value = typed[at : found.start() if found else None].strip()
        if value and not name:
            raise InputError(f"{value} has no value. Write changes as temperature=1.2, top_k=5.")
        if name:
            changes[name] = value if _takes_text(name) else value.strip(",;")
        if found:
            if (name := find_setting(found[2])) in changes:
                raise InputError(f"{name} is set twice in one variant. Remove one.")
            at = found.end()
    return changes


def typed_axes(session: Session) -> tuple[Axis, ...]:
    settings = [(axis, session.text(field(axis, "setting"))) for axis in items(session, AXES)]
    return read_axes([(setting, _typed_values(session, axis, setting)) for axis, setting in settings])


def _typed_values(session: Session, axis: str, setting: str) -> object:
    if not _takes_text(setting):
        return session.text(field(axis, "values"))
    values = []
    for item in items(session, field(axis, "texts")):
        name, text = session.text(field(item, "name")).strip(), session.text(field(item, "text"))
        values.append((name, from_box(OPTIONS[setting], text) if setting in OPTIONS else text))
    return values


def typed_variants(session: Session) -> tuple[Variant, ...]:
    variants = []
    for number, item in enumerate(items(session, LISTED), 1):
        name, preset, changes = (session.text(field(item, part)) for part in ("name", "preset", "changes"))
        entry = {"name": name, "preset": "" if preset == MY_SETTINGS else preset, **read_changes(changes)}
        variant = read_variant(entry, number, session[Settings].preset_named)
        variants.append(variant if variant.definition or name.strip() else Variant(MY_SETTINGS))
    return tuple(variants)


def add_axis(session: Session) -> str:
    taken = [session.text(field(axis, "setting")) for axis in items(session, AXES)]
    setting = next((name for name in (*_DEFAULT_AXES, *_SETTINGS) if name not in taken), _SETTINGS[0])
    axis = add_item(session, AXES, {"setting": setting, "values": _DEFAULT_AXES.get(setting, "")})
    for _ in range(2):
        add_item(session, field(axis, "texts"))
    return axis


def add_variant(session: Session) -> str:
    """Adds a variant (settings to try) to the form and returns its id. An empty list first gets a baseline variant."""
    if is_first := not items(session, LISTED):
        add_item(session, LISTED, {"preset": MY_SETTINGS})
    return add_item(session, LISTED, {"preset": "creative" if is_first else MY_SETTINGS})


def _is_setting(name: str) -> bool:
    try:
        return bool(find_setting(name))
    except InputError:
        return False


def _takes_text(setting: str) -> bool:
    """Returns whether a setting's values are text, so that the form gives each value its own box and name."""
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
        list_hint = "true, false" if is_switch else "1, 2, 3 or 1 to 3 by 0.5"
        default_hint = "Leave empty for none" if _takes_text(setting) else list_hint
        hint = _HINTS.get(setting) or (option and option.example) or default_hint
        axes.append((axis, setting, hint, items(session, field(axis, "texts")) if _takes_text(setting) else None))
    listed = items(session, LISTED)
    chosen = {item: session.text(field(item, "preset")) for item in listed}
    presets = [MY_SETTINGS, *session[Settings].preset_names(), *chosen.values()]
    from_preset = [item for item in listed if chosen[item] != MY_SETTINGS]
    return str(_html.form(axes, _GROUPS, listed, list(dict.fromkeys(presets)), from_preset, field))
