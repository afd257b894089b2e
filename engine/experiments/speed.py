"""Measures a model's prefill and decode speed on this computer, and suggests a thread count."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from engine.core.options.params import GeneratorParams
from engine.core.options.presets import Preset
from engine.core.requests.request import Generate
from engine.handle import ModelHandle
from engine.runtime.machine import default_threads

PROMPT_TOKENS, REPLY_TOKENS, ROUNDS = 256, 48, 3
# More threads are suggested only if they are faster by this factor, since they take cores from the rest of the app.
_WORTH_MORE_THREADS = 1.05


@dataclass(frozen=True)
class Speed:
    threads: int
    prompt_tokens_per_second: float
    reply_tokens_per_second: float
    peak_memory_bytes: int

    @property
    def seconds(self) -> float:
        """The time to process a prompt and generate a reply of the benchmark's lengths."""
        return PROMPT_TOKENS / self.prompt_tokens_per_second + REPLY_TOKENS / self.reply_tokens_per_second


def thread_counts() -> list[int]:
    """Returns the thread counts to try: the number of cores that this process may use, and the powers of two below."""
    cores = default_threads()
    return sorted({*(2**power for power in range(cores.bit_length())), cores})


def measure_speed(model: ModelHandle) -> Speed:
    """Returns the median speeds of a few rounds after one warm-up. Each round has a new prompt, so none is cached."""
    context = model.loaded.abilities.context_length
    reply_tokens = min(REPLY_TOKENS, context // 2)
    values = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "max_length": 0, "min_length": context}
    params = GeneratorParams(Preset("speed", values), max_new_tokens=reply_tokens)
    words, ends = model.tokenizer.encode_text("The quick brown fox jumps over 13 lazy dogs, and then it rests."), []
    for number in range(1 + ROUNDS):
        length = min(PROMPT_TOKENS, context - reply_tokens)
        ids = (words[number], *random.Random(number).choices(words, k=length - 1))
        [reply] = model.submit(Generate(params=params, input_ids=ids, check_memory=model.options.check_memory)).result()
        if reply.finished and number > 0:
            ends.append(reply.finished)
    return Speed(
        model.origin.threads,
        median((end.prompt_tokens - end.cached_tokens) / end.first_token_seconds for end in ends),
        median(end.tokens_per_second for end in ends),
        max(end.peak_memory_bytes for end in ends),
    )


def suggested_threads(speeds: Sequence[Speed]) -> int:
    """Returns the fewest threads whose speed is within 5% of the fastest."""
    fastest = min(speed.seconds for speed in speeds)
    return min(speed.threads for speed in speeds if speed.seconds <= fastest * _WORTH_MORE_THREADS)
