"""Runs ONNX language and vision models on plain onnxruntime. Only the names exported here are public."""

from engine.core.errors import DeviceError, EngineError, InputError, NotEnoughMemoryError
from engine.core.events import Delta, Event, Finished, Notice, Progress, Started
from engine.core.params import GeneratorParams
from engine.model import Model

__all__ = [
    "Delta",
    "DeviceError",
    "EngineError",
    "Event",
    "Finished",
    "GeneratorParams",
    "InputError",
    "Model",
    "NotEnoughMemoryError",
    "Notice",
    "Progress",
    "Started",
]
