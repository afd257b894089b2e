"""What callers hand to the engine: how to load a model, what to generate, and the signal to stop."""

from collections.abc import Callable
from dataclasses import dataclass

from engine.errors import InputError
from engine.params import GeneratorParams
from engine.spelling import quote
from engine.vision.picture import Picture

PROVIDERS = ("auto", "cpu")
MAX_THREADS = 1024


@dataclass(frozen=True)
class LoadOptions:
    """`model` is a folder or Hub id. None leaves a choice to the model's config, and then to us."""

    model: str
    provider: str = "auto"
    threads: int | None = None
    arena: bool | None = None
    precision: str = "int8"

    def __post_init__(self) -> None:
        if self.provider not in PROVIDERS:
            raise InputError(f"There is no provider {quote(self.provider)}. Use one of {', '.join(PROVIDERS)}.")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"threads is {self.threads}. Use 1 to {MAX_THREADS}, or leave it out for one per core.")


@dataclass(frozen=True)
class Message:
    role: str
    text: str
    pictures: tuple[Picture, ...] = ()


@dataclass(frozen=True)
class Request:
    """A chat, or with `raw` one message as it stands, or `input_ids`. There is a reply for each of `rows`.

    Each reply goes on from `reply_start`: ids that this model made, or text.
    """

    rows: tuple[GeneratorParams, ...]
    messages: tuple[Message, ...] = ()
    raw: bool = False
    input_ids: tuple[int, ...] | None = None
    reply_start: tuple[int, ...] | str = ()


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
