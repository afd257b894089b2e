"""A sweep as a YAML file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import InputError
from engine.core.params import GeneratorParams
from engine.core.preset_syntax import read_entries
from engine.core.presets import DEFAULT_PRESET
from engine.core.spelling import quote, squash, suggest
from engine.core.storage import user_path
from engine.core.textfiles import read_text
from engine.tuning.checks import make_check
from engine.tuning.prompt_sets import MAX_PROMPT_FILE_BYTES, read_prompts, tidy_prompts
from engine.tuning.sweep import Sweep, read_axes, read_seeds

_KEYS = ("model", "preset", "set", "vary", "prompts", "seeds", "check", "description")


@dataclass(frozen=True)
class SweepFile:
    model: str | None
    sweep: Sweep


def read_sweep_file(path: Path) -> SweepFile:
    """Files that it names are looked for beside it."""
    given: dict[str, Any] = {}
    for name, value, place in read_entries(read_text(path, MAX_PROMPT_FILE_BYTES), path):
        if squash(name) not in _KEYS:
            raise InputError(
                f"{place}: a sweep has no {quote(name)}.{suggest(name, _KEYS)} Its keys are {', '.join(_KEYS)}."
            )
        if squash(name) in ("set", "vary", "check") and not isinstance(value, dict):
            raise InputError(f"{place}: {name} needs indented `name: value` lines under it.")
        if given.setdefault(squash(name), value) != value:
            raise InputError(f"{place}: {name} is given twice. Remove one.")

    def beside(name: object) -> str:
        return str(near) if (near := path.parent / user_path(str(name))).exists() else str(name)

    prompts, checks = given.get("prompts", []), list(given.get("check", {}).items())
    if checks[1:]:
        raise InputError(f"{path}: a sweep has one check, not {len(checks)}. Remove the others.")
    try:
        sweep = Sweep(
            GeneratorParams(beside(given.get("preset", DEFAULT_PRESET))).replace(**given.get("set", {})),
            read_axes(list(given.get("vary", {}).items())),
            tuple(
                tidy_prompts(list(map(str, prompts)))
                if isinstance(prompts, list)
                else read_prompts(Path(beside(prompts)))
            ),
            read_seeds(given.get("seeds", 1)),
            make_check(*checks[0]) if checks else None,
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return SweepFile(beside(given["model"]) if "model" in given else None, sweep)
