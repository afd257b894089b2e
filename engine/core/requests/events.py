"""What a generation reports: Progress and Notices at any time, one Started, then each row's Deltas and Finished."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from engine.core.options.params import GeneratorParams

FinishReason = Literal["eos", "stop", "length", "context", "cancelled"]


@dataclass(frozen=True, kw_only=True)
class Progress:
    """A wait that is not yet text. `total` is 0 where the amount of work is unknown."""

    phase: str
    done: int = 0
    total: int = 0
    detail: str = ""
    since: float = field(default_factory=time.time, compare=False)


@dataclass(frozen=True, kw_only=True)
class Notice:
    """Something happened on the way that the user should know of, such as a recovery."""

    text: str


@dataclass(frozen=True, kw_only=True)
class Started:
    """The prompt is built, and this is what the model will be given."""

    params: GeneratorParams
    seed: int
    prompt_tokens: int
    image_tokens: int
    context_length: int
    estimated_memory_bytes: int
    dropped_messages: int = 0
    unseen_images: int = 0
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Delta:
    """More of one row's reply. With `replace`, it stands in for all that the row has sent so far."""

    text: str
    token_ids: tuple[int, ...]
    row: int = 0
    replace: bool = False


@dataclass(frozen=True, kw_only=True)
class Finished:
    """One row's whole reply. `token_ids` leaves out the end token."""

    text: str
    token_ids: tuple[int, ...]
    finish_reason: FinishReason
    params: GeneratorParams
    seed: int
    prompt_tokens: int
    image_tokens: int
    cached_tokens: int
    first_token_seconds: float
    tokens_per_second: float
    provider: str
    peak_memory_bytes: int
    row: int = 0


Event = Progress | Notice | Started | Delta | Finished
Report = Callable[[Progress], None]


def ignore_progress(progress: Progress) -> None:
    """The Report of a caller that shows nothing."""
