"""What all browser tabs and API clients share."""

from dataclasses import dataclass, field

from engine.core.presets import Preset
from engine.core.storage import home
from engine.tuning.kept import KeptLogits
from engine.worker.client import WorkerClient
from playground.saved.library import Library


@dataclass(frozen=True)
class Backend:
    """`preset` is the one that the server was started with."""

    client: WorkerClient
    preset: Preset
    kept: KeptLogits = field(default_factory=KeptLogits)
    library: Library = field(default_factory=lambda: Library(home() / "chats.sqlite3"))
