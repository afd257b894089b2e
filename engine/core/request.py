"""What callers hand to the engine: how to load a model, what to generate, and the signal to stop."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from engine.core.errors import InputError
from engine.core.params import GeneratorParams
from engine.core.pictures import Picture
from engine.core.recording import Recording
from engine.core.spelling import quote
from engine.families.graph import GraphFacts
from engine.sources.description import ModelFolder

PROVIDER_TITLES = MappingProxyType({"cpu": "CPU", "dml": "DirectML", "cuda": "CUDA", "webgpu": "WebGPU"})
PROVIDERS = ("auto", *PROVIDER_TITLES)
MAX_THREADS = 1024
# A larger batch is hardly quicker for each row.
MAX_BATCH = 16
MAX_MESSAGE_CHARACTERS = 2_000_000
MAX_MESSAGE_PICTURES = 32


@dataclass(frozen=True)
class LoadOptions:
    """`model` is a folder or Hub id. None leaves a choice to the model's config, and then to us."""

    model: str
    provider: str = "auto"
    threads: int | None = None
    arena: bool | None = None
    precision: str = "int8"
    fallback: bool = True
    metacommands: bool = True
    memory_limit: int | None = None
    check_memory: bool = True

    def __post_init__(self) -> None:
        if self.provider not in PROVIDERS:
            raise InputError(f"There is no provider {quote(self.provider)}. Use one of {', '.join(PROVIDERS)}.")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"threads is {self.threads}. Use 1 to {MAX_THREADS}, or leave it out for one per core.")


@dataclass(frozen=True)
class Plan:
    """A model on disk, and how one worker is to run it.

    `source` names the model from any working folder. `gentle` means short steps, no metacommands and the
    vision tower on the CPU. A cache of fixed size is made for `wanted_tokens` if memory allows, and never for
    less than `needed_tokens`.
    """

    options: LoadOptions
    folder: ModelFolder
    graphs: Mapping[Path, GraphFacts]
    provider: str
    gpus: tuple[str, ...]
    source: str
    gentle: bool = False
    wanted_tokens: int = 2048
    needed_tokens: int = 0


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    pictures: tuple[Picture, ...] = ()

    def __post_init__(self) -> None:
        require_at_most(len(self.text), MAX_MESSAGE_CHARACTERS, "characters in one message")
        require_at_most(len(self.pictures), MAX_MESSAGE_PICTURES, "pictures in one message")


def require_at_most(count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"There are {count:,} {things}, and the limit is {limit:,}. Send fewer.")


@dataclass(frozen=True)
class Request:
    """A chat, or with `raw` one message as it stands, or `input_ids`. There is a reply for each of `rows`.

    A single row may ask for several samples or beams, and then there is a reply for each of those.

    Each reply goes on from `reply_start`: ids that this model made, or text. The last `already_drawn` of those ids
    count against max_new_tokens. `skim_start` reads them with the prompt, which is quicker and not bit-exact.
    With `rescore` nothing is drawn: those ids are only recorded. `read_only` just brings the cache to the prompt.
    """

    rows: tuple[GeneratorParams, ...]
    messages: tuple[Message, ...] = ()
    raw: bool = False
    input_ids: tuple[int, ...] | None = None
    reply_start: tuple[int, ...] | str = ()
    already_drawn: int = 0
    skim_start: bool = False
    recording: Recording | None = None
    rescore: bool = False
    read_only: bool = False
    may_drop_turns: bool = True
    check_memory: bool = True
    tensor_log: Path | None = None


class Interrupted(Exception):
    """The work was stopped on request."""


class Interrupt:
    """Set from any thread, it ends the running step between two graph nodes."""

    def __init__(self) -> None:
        self._is_set = False
        self._listeners: list[Callable[[bool], None]] = []

    def on_change(self, listener: Callable[[bool], None]) -> None:
        self._listeners.append(listener)

    def set(self, is_set: bool = True) -> None:
        self._is_set = is_set
        for listener in self._listeners:
            listener(is_set)

    def check(self) -> None:
        if self._is_set:
            raise Interrupted
