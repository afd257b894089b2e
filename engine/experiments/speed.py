"""How fast a model is on this computer."""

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
# More threads must gain this much, since they are taken from the rest of the app.
_WORTH_MORE_THREADS = 1.05


@dataclass(frozen=True)
class Speed:
    threads: int
    prompt_tokens_per_second: float
    reply_tokens_per_second: float
    peak_memory_bytes: int

    @property
    def seconds(self) -> float:
        """For a prompt and a reply of the measured lengths."""
        return PROMPT_TOKENS / self.prompt_tokens_per_second + REPLY_TOKENS / self.reply_tokens_per_second


def thread_counts() -> list[int]:
    """Powers of two, and one for each core that this process may use."""
    cores = default_threads()
    return sorted({*(1 << power for power in range(cores.bit_length())), cores})


def measure_speed(model: ModelHandle) -> Speed:
    """The medians after one round of warming up. Each prompt is new, so that none of it is in the cache."""
    room = model.loaded.abilities.context_length
    reply_tokens = min(REPLY_TOKENS, room // 2)
    values = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1, "max_length": 0, "min_length": room}
    params = GeneratorParams(Preset("speed", values), max_new_tokens=reply_tokens)
    words, ends = model.tokenizer.encode_text("The quick brown fox jumps over 13 lazy dogs, and then it rests."), []
    for number in range(1 + ROUNDS):
        length = min(PROMPT_TOKENS, room - reply_tokens)
        ids = (words[number], *random.Random(number).choices(words, k=length - 1))
        [reply] = model.submit(Generate(params=params, input_ids=ids, check_memory=model.options.check_memory)).result()
        ends += [reply.finished] if reply.finished and number else []
    return Speed(
        model.origin.threads,
        median((end.prompt_tokens - end.cached_tokens) / end.first_token_seconds for end in ends),
        median(end.tokens_per_second for end in ends),
        max(end.peak_memory_bytes for end in ends),
    )


def suggested(speeds: Sequence[Speed]) -> Speed:
    """The fewest threads that are about as fast as any."""
    least = min(speed.seconds for speed in speeds)
    return min((one for one in speeds if one.seconds <= least * _WORTH_MORE_THREADS), key=lambda one: one.threads)
