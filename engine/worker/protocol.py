"""The messages between parent and worker. The worker sends them in lists, and jobs can be resumed after any list."""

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
    """Asks the worker to call a top-level function, with a Report as the last argument. Done or Failed follows."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    # Whether the watchdog applies. Downloads have their own timeouts.
    is_watched: bool = True


@dataclass(frozen=True)
class Cancel:
    job_id: str


@dataclass(frozen=True)
class Done:
    """The result of a WorkerCall, or of loading a Plan."""

    result: Any


@dataclass(frozen=True)
class Failed:
    """Reports that a WorkerCall or Plan failed. At any other time, it means that the worker must be replaced."""

    error: EngineError


@dataclass(frozen=True)
class Logged:
    logger_name: str
    level: int
    text: str


# A Plan is answered by Done with a LoadResult. A ValidatedRequest is answered by (job id, event) pairs.
Command = WorkerCall | Plan | ValidatedRequest | Cancel
WorkerMessage = Progress | Done | Failed | Logged | tuple[str, AnyEvent]
