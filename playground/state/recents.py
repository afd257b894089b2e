"""The models that the page has opened, newest first, each with the settings that it was opened with."""

import json
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path

from engine import EngineError
from engine.core import LoadOptions, home, read_json_object, write_whole
from engine.sources import full_name

_FORMAT = 1
_KEPT = 6


def _file() -> Path:
    return home() / "recent-models.json"


def recent_models() -> list[LoadOptions]:
    """A damaged file costs only the memory of these choices."""
    known = {field.name for field in fields(LoadOptions)}
    with suppress(EngineError, KeyError, TypeError, AttributeError):
        entries = read_json_object(_file())["models"]
        return [LoadOptions(**{key: value for key, value in entry.items() if key in known}) for entry in entries]
    return []


def remember(options: LoadOptions) -> None:
    with suppress(EngineError):
        options = replace(options, model=full_name(options.model), check_memory=True)
        models = [options, *(other for other in recent_models() if other.model != options.model)][:_KEPT]
        write_whole(_file(), json.dumps({"format": _FORMAT, "models": list(map(asdict, models))}, indent=2))
