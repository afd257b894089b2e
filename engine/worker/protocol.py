"""What crosses the pipe. A command is answered in lists: any number of events, then one Done or Failed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from engine.errors import EngineError
from engine.folders.description import ModelFolder
from engine.request import LoadOptions, Request


@dataclass(frozen=True)
class Prepare:
    """Done with a ModelFolder."""

    options: LoadOptions


@dataclass(frozen=True)
class Load:
    """Done with a LoadedModel."""

    options: LoadOptions
    folder: ModelFolder


@dataclass(frozen=True)
class Cancel:
    """Interrupts the running command, and has no answer of its own."""


@dataclass(frozen=True)
class Done:
    result: Any = None


@dataclass(frozen=True)
class Failed:
    error: EngineError


@dataclass(frozen=True)
class LoadedModel:
    options: LoadOptions
    folder: ModelFolder
    provider: str
    facts: Mapping[str, str]


Command = Prepare | Load | Request
