"""The models that the page has opened, newest first, each with the settings that it was opened with."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from engine import EngineError
from engine.core.parsing.validation import Section
from engine.core.requests.load_options import LoadOptions
from engine.core.storage import home, write_whole
from engine.sources.locate import full_name

_FORMAT = 1
_KEPT = 30


def _known_fields(entry: object) -> object:
    """A later version may have written more."""
    known = {field.name for field in fields(LoadOptions)}
    return {key: value for key, value in entry.items() if key in known} if isinstance(entry, dict) else entry


class _Recents(Section):
    models: list[Annotated[LoadOptions, BeforeValidator(_known_fields)]]


def _file() -> Path:
    return home() / "recent-models.json"


def recent_models() -> list[LoadOptions]:
    """A damaged file costs only the memory of these choices."""
    with suppress(EngineError):
        return _Recents.from_file(_file()).models
    return []


def remember(options: LoadOptions) -> None:
    with suppress(EngineError):
        options = replace(options, model=full_name(options.model), check_memory=True)
        models = [options, *(other for other in recent_models() if other.model != options.model)][:_KEPT]
        _write(models)


def forget(unwanted: Collection[LoadOptions]) -> None:
    _write([options for options in recent_models() if options not in unwanted])


def _write(models: list[LoadOptions]) -> None:
    write_whole(_file(), json.dumps({"format": _FORMAT, "models": list(map(asdict, models))}, indent=2))
