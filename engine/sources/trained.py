"""What an adapter that this app trained says about itself, and the adapters in the data folder."""

import json
from contextlib import suppress
from pathlib import Path

from engine.core.errors import InputError
from engine.core.parsing.validation import Section
from engine.core.storage import home, write_atomically

RECORD_NAME = "training.json"


class ChatCheck(Section):
    """How many everyday questions a model got right before and after training, with one that it no longer does."""

    asked: int
    before: int
    after: int
    question: str = ""
    reply: str = ""

    @property
    def has_forgotten(self) -> bool:
        return self.after < self.before - 1


class TrainingRecord(Section):
    """`digest` covers all that decides the result: the base, the tokens and the recipe."""

    format: int = 1
    digest: str
    base: str
    source: str  # What the cases were called, such as their file's name.
    task: str
    cases: int
    epochs: int
    time: float  # The Unix time at which the training began.
    is_finished: bool = False
    chat: ChatCheck | None = None

    def save(self, folder: Path) -> None:
        write_atomically(folder / RECORD_NAME, json.dumps(self.model_dump(), indent=2, ensure_ascii=False) + "\n")


def trained_folder() -> Path:
    return home() / "trained"


def training_record(folder: Path) -> TrainingRecord | None:
    with suppress(InputError, OSError):
        return TrainingRecord.from_file(folder / RECORD_NAME)
    return None


def trained_adapters() -> list[Path]:
    """Returns the folders of the adapters that were trained on the page or by a search, finished or not."""
    return sorted(path.parent for path in trained_folder().glob(f"*/{RECORD_NAME}"))
