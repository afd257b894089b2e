"""Estimates how long an experiment will take on this computer."""

import math
import time
from dataclasses import dataclass
from statistics import fmean

from engine.core.chat.messages import Message
from engine.core.errors import InputError
from engine.core.options.params import GeneratorParams
from engine.core.requests.request import Generate
from engine.experiments.batching import batches
from engine.experiments.design import Experiment
from engine.experiments.run import RUNGS
from engine.experiments.search_space import outline_of_recipe
from engine.experiments.split import split_cases
from engine.generation.admission import MAX_BATCH
from engine.handle import ModelHandle

# On the CPU, each extra sequence in a batch adds about this fraction of a single sequence's time to a decode step.
_EXTRA_SEQUENCE_COST = 0.3
_CHARACTERS_PER_TOKEN = 4
# About this many tokens of a trial's template follow the prompt, and so are not in the prefix cache.
_TEMPLATE_TOKENS = 20


@dataclass(frozen=True)
class Throughput:
    prefill_seconds_per_token: float
    decode_seconds_per_token: float
    can_batch: bool


def measure_throughput(model: ModelHandle) -> Throughput:
    params = GeneratorParams("precise", max_new_tokens=8, min_length=2**30, num_beams=1, num_return_sequences=1)
    messages = (Message.of("user", f"{time.time()} Count the days of the week."),)
    result = model.submit(Generate(params=params, messages=messages, check_memory=False)).result()[0].finished
    if not result or not result.tokens_per_second:
        raise InputError("The model's speed could not be measured. Try again.")
    prefill_seconds = result.first_token_seconds / max(1, result.prompt_tokens - result.cached_tokens)
    return Throughput(prefill_seconds, 1 / result.tokens_per_second, model.loaded.abilities.takes_batches)


def search_replies(experiment: Experiment) -> int | None:
    """Returns the most replies that a search can need, or None if only its minutes limit it."""
    split, optimize = split_cases(experiment), experiment.optimize
    if not (optimize and optimize.trials):
        return None
    tested = 1 + len(RUNGS) if optimize.train else len(RUNGS)  # The starting settings, and a finalist for each rung.
    return ((optimize.trials + 1) * len(split.scored) + tested * len(split.held_out)) * len(experiment.seeds)


def estimate_seconds(experiment: Experiment, speed: Throughput) -> float:
    """Returns an experiment's duration if every reply reaches max_new_tokens and all its models run at `speed`.

    A search is taken to run all its trials whole, with replies as long as the answers where those are short.
    """
    rows, cases = list(map(experiment.params, experiment.variants)), experiment.cases
    batch_size = min(MAX_BATCH, experiment.size) if speed.can_batch else 1
    step = speed.decode_seconds_per_token * (1 + (batch_size - 1) * _EXTRA_SEQUENCE_COST) / batch_size
    prompt_tokens = sum(len(message.text) for case in cases for message in case.messages) / _CHARACTERS_PER_TOKEN
    if optimize := experiment.optimize:
        longest = experiment.base.max_new_tokens
        is_short = experiment.aims_at_answers and outline_of_recipe(experiment).is_short
        length = min(longest, fmean(len(case.expected) / 2 + 2 for case in cases)) if is_short else longest
        reply = length * step + (prompt_tokens / len(cases) + _TEMPLATE_TOKENS) * speed.prefill_seconds_per_token
        whole = (search_replies(experiment) or math.inf) * reply + experiment.size * longest * step
        return min(whole, 60 * (optimize.minutes or math.inf))
    turns = sum(1 + len(case.follow_ups) for case in cases) * len(experiment.seeds)
    decoding = turns * sum(params.num_beams * _longest_reply(params) for params in rows) * step
    return decoding + len(batches(rows)) * prompt_tokens * speed.prefill_seconds_per_token


def _longest_reply(params: GeneratorParams) -> float:
    """Estimates the most tokens in a reply. One that is held to labels ends with its label."""
    longest_label = max((len(label) / _CHARACTERS_PER_TOKEN + 1 for label in params.labels), default=math.inf)
    return min(params.max_new_tokens, longest_label)
