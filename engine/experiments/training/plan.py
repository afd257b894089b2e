"""Decides how a model will be trained on some cases, and says beforehand what that downloads and takes."""

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from engine.core.environments import ToolEnvironment
from engine.core.errors import InputError, NotEnoughMemoryError
from engine.core.options.params import GeneratorParams
from engine.core.parsing.text_files import read_json_object
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.events import ignore_progress
from engine.evaluation.cases.case import Case
from engine.evaluation.scoring import Scoring
from engine.experiments.training import child
from engine.experiments.training.samples import SampleMaker, can_teach
from engine.handle import ModelHandle
from engine.runtime.machine import free_memory, operations_per_second
from engine.sources.locate import FoundModel, find_model

ENVIRONMENT = ToolEnvironment("training", ("torch==2.13.0", "transformers==5.27.*", "peft==0.22.*"))
# On Linux, pip's torch comes with CUDA.
_ENVIRONMENT_BYTES = 3_000_000_000 if sys.platform == "linux" else 250_000_000
RANK, RATE, BATCH_SIZE = 16, 5e-4, 8
MIN_CASES = 4
_MIN_STEPS, _MAX_EPOCHS = 60, 20
_VALIDATION_SHARE, _MAX_VALIDATION = 0.1, 40
# Training reaches about this share of the speed at which numpy multiplies large matrices.
_EFFICIENCY = 0.5
_START_SECONDS, _TORCH_BYTES = 30, 1_000_000_000


@dataclass(frozen=True)
class TrainingPlan:
    """`base` is the checkpoint that `model` was converted from. The adapter is trained for use with `params`."""

    model: ModelHandle
    base: FoundModel
    params: GeneratorParams
    scoring: Scoring
    cases: Sequence[Case]
    validation: Sequence[Case]  # Scored as the training goes, and never trained on.
    epochs: int
    left_out: int  # How many more cases have no right reply to train on.

    @property
    def downloads(self) -> dict[str, int]:
        """What must be downloaded first, with about how many bytes."""
        tools = 0 if ENVIRONMENT.is_installed else _ENVIRONMENT_BYTES
        sizes = {"torch, transformers and PEFT": tools, f"the checkpoint of {self.base.name}": self.base.missing_bytes}
        return {name: size for name, size in sizes.items() if size}

    @property
    def can_pack(self) -> bool:
        """Whether samples can share a row, which they cannot if a layer has a convolution or a window that matters."""
        from engine.convert.config import read_config  # The converter is slow to import.

        longest = max(len(prompt) + len(reply) for prompt, reply in self._rough_samples)
        layers = read_config(self.base.folder).decoder.layers
        return all((getattr(layer, "window", 1) or longest) >= longest for layer in layers)

    @cached_property
    def seconds(self) -> float:
        """About how long the training takes on this CPU. A frozen weight costs four operations for each token."""
        body, head = self._weights
        operations = sum(4 * (body * tokens + head * replied) for tokens, replied in self._passes)
        return _START_SECONDS + self.epochs * operations / (_EFFICIENCY * operations_per_second())

    @cached_property
    def memory_bytes(self) -> int:
        """About how much memory the training needs in float32: the weights, and the largest pass's activations."""
        config, (body, head) = self._config, self._weights
        for_token = 4 * 24 * config["hidden_size"] * config["num_hidden_layers"]
        largest = max(for_token * tokens + 12 * config["vocab_size"] * replied for tokens, replied in self._passes)
        return int(_TORCH_BYTES + 4 * (body + head) + largest)

    def require_memory(self) -> None:
        if self.memory_bytes > (free := free_memory()):
            raise NotEnoughMemoryError(
                f"Training {self.base.name} needs about {byte_size(self.memory_bytes)} of memory, but "
                f"{byte_size(free)} is available. Close other programs, shorten the longest cases, or train a "
                "smaller model."
            )

    @cached_property
    def _config(self) -> dict[str, Any]:
        return read_json_object(self.base.folder / "config.json")

    @cached_property
    def _weights(self) -> tuple[int, int]:
        """The number of weights in the layers, and in the head."""
        head = self._config["vocab_size"] * self._config["hidden_size"]
        return max(self.base.parameters - head, 0), head

    @cached_property
    def _rough_samples(self) -> list[child.Sample]:
        maker = SampleMaker(self.model, self.params, self.scoring)
        return maker.samples([*self.cases, *self.validation], is_rough=True)

    @cached_property
    def _passes(self) -> list[tuple[int, int]]:
        """For each forward pass of one epoch, how many tokens it has, and how many of those are of replies."""
        batches, can_pack = child.batches(self._rough_samples, 1, BATCH_SIZE), self.can_pack
        return [
            (shared + sum(len(one) + len(reply) - shared for one, reply in group), sum(len(one[1]) for one in group))
            for batch in batches
            for shared, group in child.passes(batch, can_pack)
        ]


def plan_training(
    model: ModelHandle, params: GeneratorParams, scoring: Scoring, cases: Sequence[Case], epochs: int | None = None
) -> TrainingPlan:
    """Plans to train on `cases`, of which the first are kept for validation. Raises InputError if that cannot be."""
    base, usable = trainable_checkpoint(model), [case for case in cases if can_teach(scoring, case)]
    if len(usable) < MIN_CASES:
        raise InputError(
            f"Training needs at least {MIN_CASES} cases with a right reply, and without pictures or later turns. "
            f"There {'is' if len(usable) == 1 else 'are'} {len(usable)}. Give each case its answer."
        )
    if params.thinking not in ("", "off"):
        raise InputError("The cases have answers but no thoughts, so a trained model does not think. Set thinking off.")
    params = params.replace(thinking="off") if model.chat_format(params).can_think and not params.raw else params
    aside = min(_MAX_VALIDATION, math.ceil(_VALIDATION_SHARE * len(usable)))
    # A question that is asked twice, with two answers, is on one side only.
    questions = {case.question for case in usable[:aside]}
    taught = [case for case in usable[aside:] if case.question not in questions]
    if not taught:
        raise InputError("The cases repeat so few questions that none is left to learn from. Add other questions.")
    epochs = epochs or _usual_epochs(len(taught))
    return TrainingPlan(model, base, params, scoring, taught, usable[:aside], epochs, len(cases) - len(usable))


def trainable_checkpoint(model: ModelHandle) -> FoundModel:
    """Returns the checkpoint that a model was converted from. Raises InputError if there is none to train."""
    if model.folder.vision:
        raise InputError(f"{model.name} is a vision model, and only models for text can be trained. Open one of those.")
    if not model.folder.is_converted:
        raise InputError(
            f"{model.name} is in ONNX format, but training needs the original safetensors checkpoint. "
            "Open that, by its Hub id or folder."
        )
    found = find_model(model.origin.source, model.provider, ignore_progress, only_safetensors=True)
    if found.variant.is_adapter:
        raise InputError(f"{model.name} is an adapter already. Open its base model, and train that on all the cases.")
    return found


def _usual_epochs(cases: int) -> int:
    epochs = 5 if cases <= 1000 else 3 if cases <= 3000 else 2
    return min(_MAX_EPOCHS, max(epochs, math.ceil(_MIN_STEPS / math.ceil(max(cases, 1) / BATCH_SIZE))))
