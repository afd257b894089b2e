"""The calibrated models that the page keeps in the data folder."""

import itertools
from contextlib import suppress
from pathlib import Path

from engine.core.errors import InputError
from engine.core.storage import home, short_name
from engine.sources.source import MANIFEST_NAME, Calibration, Manifest


def calibrated_folder() -> Path:
    return home() / "calibrated"


def calibrated_models() -> list[Path]:
    return sorted(path.parent for path in calibrated_folder().glob(f"[!.]*/{MANIFEST_NAME}"))


def new_calibrated_folder(model: str, cases: str) -> Path:
    """Returns an unused folder, named after the model and after what the cases are called, if there are any."""
    name = f"{model.rpartition('/')[2]}-int4-{short_name(cases) or 'general'}"
    folders = (calibrated_folder() / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
    return next(folder for folder in folders if not folder.exists())


def calibration_of(folder: Path) -> Calibration | None:
    with suppress(InputError, OSError):
        return Manifest.from_file(folder / MANIFEST_NAME).calibration
    return None
