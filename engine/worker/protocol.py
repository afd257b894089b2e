"""What crosses the pipe. The worker answers in lists, and each list is a state that its jobs can be resumed from."""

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
    """Has the worker run a module's function, with a Report as its last argument. Answered by Done or Failed."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...] = ()
    # Downloads time themselves, so the watchdog leaves them alone.
    is_watched: bool = True


@dataclass(frozen=True)
class Cancel:
    job_id: str


@dataclass(frozen=True)
class Done:
    result: Any = None


@dataclass(frozen=True)
class Failed:
    """Of a Call or a Plan. At any other time it says that the worker can no longer be trusted."""

    error: EngineError


@dataclass(frozen=True)
class Logged:
    name: str
    level: int
    text: str


# A Plan is done with a Loaded. An Order is answered by its events, each beside the job's id.
Command = WorkerCall | Plan | ValidatedRequest | Cancel
Answer = Progress | Done | Failed | Logged | tuple[str, AnyEvent]
