"""Runs ONNX language and vision models on plain onnxruntime. Only the names exported here are public."""

from engine.errors import DeviceError, EngineError, InputError, NotEnoughMemoryError
from engine.events import Delta, Event, Finished, Notice, Progress, Started
from engine.model import Model
from engine.params import GeneratorParams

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
