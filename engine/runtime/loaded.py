"""What the worker tells its parent of a model that it has loaded."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from engine.core.origin import Origin, versions
from engine.runtime.machine import processor
from engine.runtime.memory import MemoryModel
from engine.runtime.plan import Abilities, Plan

_PACKAGES = (
    *("onnx-playground", "onnxruntime", "onnxruntime-directml", "onnxruntime-gpu", "onnxruntime-ep-webgpu"),
    *("numpy", "tokenizers", "pillow"),
)


@dataclass(frozen=True)
class Loaded:
    """`plan` is the one that really loaded, after any recovery."""

    plan: Plan
    abilities: Abilities
    memory: MemoryModel
    facts: Mapping[str, str]

    @cached_property
    def origin(self) -> Origin:
        plan = self.plan
        return Origin(
            plan.folder.name,
            plan.source,
            plan.folder.fingerprint,
            plan.options.precision,
            plan.provider,
            processor(),
            int(self.facts["Threads"]),
            versions(*_PACKAGES),
        )
