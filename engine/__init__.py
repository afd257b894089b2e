"""Runs ONNX language and vision models on plain onnxruntime. Only the names exported here are public."""

from engine.errors import EngineError, InputError
from engine.events import Delta, Event, Finished, Progress, Started
from engine.model import Model
from engine.params import GeneratorParams

__all__ = ["Delta", "EngineError", "Event", "Finished", "GeneratorParams", "InputError", "Model", "Progress", "Started"]
