"""Works out what opening a model would take on this computer: a download, disk space and memory."""

from contextlib import suppress
from dataclasses import dataclass

from engine.core.parsing.typed_values import byte_size
from engine.core.requests.load_options import LoadOptions
from engine.handle import ModelHandle
from engine.loading import conversion_provider
from engine.preview import Preview
from engine.runtime.machine import free_memory
from engine.sources.sizes import automatic_precision, converted_bytes, disk_to_convert, memory_needed
from engine.sources.stored import free_disk
from playground.models.model_list import ModelEntry


@dataclass(frozen=True)
class Room:
    """The bytes that another model could use. `gpus` has None for a GPU without memory of its own."""

    memory: int
    disk: int
    gpus: dict[str, int | None]

    @classmethod
    def beside(cls, loaded: ModelHandle | None, gpus: dict[str, int | None]) -> "Room":
        """Measures the room. The memory of the `loaded` model counts as free, since opening another frees it."""
        disk = 0
        with suppress(OSError):
            disk = free_disk()
        return cls(free_memory() + (loaded.supervisor.memory() if loaded else 0), disk, gpus)


@dataclass(frozen=True)
class Cost:
    """The bytes that opening a model takes, each 0 if it is unknown. `precision` is "" unless it is a checkpoint."""

    precision: str
    download: int
    disk: int
    memory: int
    available_memory: int
    memory_place: str
    free_disk: int
    downloads_again: bool  # The model has a conversion, but not this one, and its checkpoint is gone.

    @property
    def fits(self) -> bool:
        return self.memory <= self.available_memory and self.disk <= self.free_disk

    @property
    def in_words(self) -> str:
        if self.disk > self.free_disk:
            return f"needs {byte_size(self.disk)} of disk, and {byte_size(self.free_disk)} is free"
        how = f", in {self.precision}" if self.precision else ""
        return f"needs about {byte_size(self.memory)} of {byte_size(self.available_memory)} {self.memory_place}{how}"


def cost_of(entry: ModelEntry, preview: Preview, options: LoadOptions, room: Room) -> Cost:
    """Returns what opening `entry` with `options` would take."""
    on_gpu = room.gpus.get(preview.provider)
    available, place = (on_gpu, "on the GPU") if on_gpu else (room.memory, "free memory")
    if options.memory_limit and options.memory_limit < available:
        available, place = options.memory_limit, "allowed"
    conversions = [item for item in entry.own_files if item.precision]
    has_source = bool(entry.folder) or any(item.is_complete and not item.precision for item in entry.own_files)
    download = 0 if has_source else preview.size
    if not (preview.is_checkpoint or (conversions and not preview.size)):
        return Cost("", download, download, _memory(preview.size), available, place, room.disk, False)
    sizes = {
        item.precision: item.size for item in conversions if item.provider == conversion_provider(options.provider)
    }
    precision = options.precision
    if precision == "auto":
        precision = automatic_precision(preview.size, available, sizes, has_source)
    if precision in sizes:
        return Cost(precision, 0, 0, _memory(sizes[precision]), available, place, room.disk, False)
    disk, weights = download + disk_to_convert(preview.size, precision), converted_bytes(preview.size, precision)
    is_repeat = bool(conversions) and not has_source
    return Cost(precision, download, disk, _memory(weights), available, place, room.disk, is_repeat)


def _memory(weight_bytes: int) -> int:
    return memory_needed(weight_bytes) if weight_bytes else 0
