"""What all browser tabs and API clients share."""

from dataclasses import dataclass, field

from engine.presets import Preset
from engine.tuning.kept import KeptLogits
from engine.worker.client import WorkerClient


@dataclass(frozen=True)
class Backend:
    """`preset` is the one that the server was started with."""

    client: WorkerClient
    preset: Preset
    kept: KeptLogits = field(default_factory=KeptLogits)
