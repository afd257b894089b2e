"""The messages between parent and worker process. The worker sends lists, and a request can resume after any list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engine.core.errors import EngineError
from engine.core.requests.events import Progress
from engine.core.requests.internal_events import AnyEvent
from engine.generation.validated import ValidatedRequest
from engine.runtime.plan import Plan


@dataclass(frozen=True)
class WorkerCall:
    """Asks the worker process to call `function(*arguments, progress_callback)` and answer with Done or Failed."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    # Whether the watchdog applies. Downloads have their own timeouts.
    is_watched: bool = True


@dataclass(frozen=True)
class Cancel:
    job_id: str


@dataclass(frozen=True)
class Done:
    """The worker process's answer when a function call or a model load has succeeded, with its result."""

    result: Any


@dataclass(frozen=True)
class Failed:
    """The worker's answer when a function call or model load fails. At other times, the worker must be replaced."""

    error: EngineError


@dataclass(frozen=True)
class Logged:
    logger_name: str
    level: int
    text: str


# A Plan is answered by Done with a LoadResult. A ValidatedRequest is answered by (job id, event) pairs.
Command = WorkerCall | Plan | ValidatedRequest | Cancel
WorkerMessage = Progress | Done | Failed | Logged | tuple[str, AnyEvent]
