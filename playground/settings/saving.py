"""Saves and deletes presets. It asks before it replaces one, and says what would change."""

import json
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from engine import InputError
from engine.core.options.params import chosen_values, conflict_in
from engine.core.options.presets import (
    DEFAULT_PRESET,
    MAX_PRESET_BYTES,
    Preset,
    file_for_preset,
    file_version,
    load_preset,
    preset_files,
    write_preset,
)
from engine.core.options.table import OPTIONS
from engine.core.parsing.text_files import read_text
from engine.core.parsing.typed_values import listed
from engine.core.storage import explain_write_errors, home
from playground.settings.settings import Settings
from playground.store.presets import SavedPreset
from playground.web.feature import Action, Feature
from playground.web.session import Alert, Button, Session, SessionState
from playground.web.templates import parts
from playground.wording.basics import shorten

PRESET_NAME = "preset-name"
_MAX_VALUE_LENGTH = 30
feature = Feature({PRESET_NAME: ""})


@feature.action("save-preset")
def _save(session: Session, action: Action) -> None:
    """Saves the settings. After "Replace", `action.subject` is the version of the file that was asked about."""
    settings = session[Settings]
    params, model = settings.validated_params(), session.backend.host.model
    file = file_for_preset(session.text(PRESET_NAME), session.backend.startup_preset)
    old, version = _readable_preset(file), file_version(file)
    # An option that the switch for onnxruntime-genai hides keeps the value that the file gives it.
    hidden = {name: value for name, value in (old.values if old else {}).items() if settings.is_disabled(name)}
    shown = {
        name: value
        for name, value in chosen_values(params).items()
        if not settings.is_disabled(name) or (model and name in model.folder.search)
    }
    if version not in ("", action.subject):
        replace = Button(f"Replace “{file.stem}”", "save-preset", version)
        session.alert = Alert(_question(file, old, shown | hidden, list(hidden)), "offer", (replace,))
        return
    saved = SavedPreset(session.backend.saver, file, shown | hidden, old.description if old else "", version)
    saved.on_renamed = partial(_report_new_name, session, file.stem)
    saved.save()
    if saved.save_error or saved.file != file:
        return  # A warning says so, and the tab keeps its overrides.
    left_out = [name for name in settings.preset.values if settings.is_disabled(name) and name not in shown | hidden]
    settings.adopt(load_preset(file))
    settings.keep()
    session.fields.pop(PRESET_NAME, None)
    done = f'Saved the preset. To use it on the command line, pass --preset "{_flag_value(saved.file, session)}".'
    if left_out:
        done += f" It leaves out {listed(left_out)}, which onnxruntime-genai cannot run."
    conflict = conflict_in(settings.params)
    session.alert = Alert(f"{done} But the preset cannot run: {conflict}", "warning") if conflict else Alert(done)


class DeletedPreset(SessionState):
    """The file and the text of the preset that this browser tab last deleted, for Undo."""

    last: tuple[Path, str] | None = None


def _deletable_file(session: Session) -> Path | None:
    """Returns the selected preset's file, if it is in the data folder and API calls do not depend on it by default."""
    file = session[Settings].preset.file
    is_own = file and file.parent == (home() / "presets").absolute() and file != session.backend.startup_preset.file
    return file if is_own else None


@feature.view("delete-preset", "Config")
def _delete_button(session: Session) -> str:
    file = _deletable_file(session)
    return str(parts.button(f"Delete the preset {file.stem}", "delete-preset", file.stem, "danger")) if file else ""


@feature.action("delete-preset")
def _delete(session: Session, action: Action) -> None:
    settings, file = session[Settings], _deletable_file(session)
    if not file or file.stem != action.subject:
        raise InputError(f"The preset {action.subject} is no longer selected. Select it to delete it.")
    session[DeletedPreset].last = file, read_text(file, MAX_PRESET_BYTES) if file.is_file() else ""
    with explain_write_errors(file):
        file.unlink(missing_ok=True)
    # A built-in preset of the same name is no longer hidden.
    settings.preset = settings.preset_named(file.stem if file.stem in preset_files() else DEFAULT_PRESET)
    text = f"Deleted the preset {file.stem}. This tab now uses {settings.preset.name}."
    session.alert = Alert(text, buttons=(Button("Undo", "undo-delete-preset"),))


@feature.action("undo-delete-preset")
def _undo_delete(session: Session, action: Action) -> None:
    if deleted := session[DeletedPreset].last:
        write_preset(*deleted)
        session[Settings].preset, session[DeletedPreset].last = load_preset(deleted[0]), None


def _report_new_name(session: Session, wanted: str, file: Path) -> None:
    text = f"Another preset was saved as “{wanted}” while yours waited, so yours was saved as “{file.stem}”."
    session.alert = Alert(text, "warning")


def _readable_preset(file: Path) -> Preset | None:
    try:
        return load_preset(file)
    except InputError:
        return None


def _flag_value(file: Path, session: Session) -> str:
    return str(file) if file == session.backend.startup_preset.file and not file.is_relative_to(home()) else file.stem


def _question(file: Path, old: Preset | None, values: Mapping[str, Any], hidden: list[str]) -> str:
    asked = f"You already have a preset named “{file.stem}”. Replace it, or type another name."
    if old is None:
        return f"{asked} Its file cannot be read as a preset, and its content would be lost."
    changes = [
        f"{name} from {_shown(old.values, name)} to {_shown(values, name)}"
        for name in OPTIONS
        if old.values.get(name) != values.get(name)
    ]
    kept = f" It keeps {listed(hidden)}, which onnxruntime-genai cannot run." if hidden else ""
    has_comments = re.search(r"(?m)(^|\s)#", read_text(file, MAX_PRESET_BYTES)) is not None
    comments = " Any comments in the file are lost." if has_comments else ""
    return f"{asked} Replacing changes {listed(changes, len(changes)) if changes else 'no option'}.{kept}{comments}"


def _shown(values: Mapping[str, Any], name: str) -> str:
    return shorten(json.dumps(values[name], ensure_ascii=False), _MAX_VALUE_LENGTH) if name in values else "unset"
