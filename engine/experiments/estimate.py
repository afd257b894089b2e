"""How long an experiment will take on this computer."""

import time
from dataclasses import dataclass

from engine.core.chat.messages import Message
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.requests.request import Generate
from engine.experiments.batching import batches
from engine.experiments.design import Experiment
from engine.generation.admission import MAX_BATCH
from engine.handle import ModelHandle

# What each further row adds to a step, measured on the CPU.
_COST_OF_A_ROW = 0.3
_CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Throughput:
    """Seconds for each token."""

    reading: float
    writing: float
    batches: bool


def measure_throughput(model: ModelHandle) -> Throughput:
    params = GeneratorParams("precise", max_new_tokens=8, min_length=2**30, num_beams=1, num_return_sequences=1)
    messages = (Message.of("user", f"{time.time()} Count the days of the week."),)
    result = model.submit(Generate(params=params, messages=messages, check_memory=False)).result()[0].finished
    if not result or not result.tokens_per_second:
        raise InputError("The model's speed could not be measured. Try again.")
    read = max(1, result.prompt_tokens - result.cached_tokens)
    return Throughput(
        result.first_token_seconds / read, 1 / result.tokens_per_second, model.loaded.abilities.takes_batches
    )


def estimate_seconds(experiment: Experiment, pace: Throughput) -> float:
    """If every reply runs to max_new_tokens, and every build is as fast as this one."""
    rows, cases = list(map(experiment.params, experiment.variants)), experiment.cases
    width = min(MAX_BATCH, experiment.size) if pace.batches else 1
    step = pace.writing * (1 + (width - 1) * _COST_OF_A_ROW) / width
    turns = sum(1 + len(case.follow_ups) for case in cases) * len(experiment.seeds)
    writing = turns * sum(params.num_beams * params.max_new_tokens for params in rows) * step
    characters = sum(len(message.text) for case in cases for message in case.messages)
    return writing + len(batches(rows)) * characters / _CHARACTERS_PER_TOKEN * pace.reading
