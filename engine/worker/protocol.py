"""What crosses the pipe. A command is answered in lists: any number of events, then one Done or Failed."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from engine.core.errors import EngineError
from engine.core.request import LoadOptions, Plan, Request


class Query(Enum):
    RUNTIME_FACTS = auto()
    PROBE_LOGITS = auto()


# LoadOptions are done with a Plan, a Plan with facts about the loaded model, and a Request with nothing.
Command = LoadOptions | Plan | Request | Query


@dataclass(frozen=True)
class Cancel:
    """Interrupts the running command, and has no answer of its own."""


@dataclass(frozen=True)
class Done:
    result: Any = None


@dataclass(frozen=True)
class Failed:
    error: EngineError
