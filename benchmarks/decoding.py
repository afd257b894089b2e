"""Greedy tokens a second after a 512-token prompt, on one folder: ours as they arrive from the worker, and genai's."""

import statistics
import time
from collections.abc import Sequence

from benchmarks.common import GenaiPeer, converted, our_worker, passage_ids, spread
from engine import Delta, GeneratorParams
from engine.folders.catalogue import DEFAULT_MODEL
from engine.model import make_request

NEW_TOKENS = 128
ROUNDS = 7


def rate(times: Sequence[float]) -> float:
    return (len(times) - 1) / (times[-1] - times[0])


def run() -> None:
    folder = converted(DEFAULT_MODEL)
    ids = passage_ids(folder)
    length = len(ids) + NEW_TOKENS
    request = make_request(ids, GeneratorParams("precise", max_new_tokens=NEW_TOKENS, min_length=length))
    ours, theirs = [], []
    with our_worker(folder) as client, GenaiPeer(folder) as genai:
        for _ in range(1 + ROUNDS):
            theirs.append(rate(genai.generate(ids, NEW_TOKENS, do_sample=False, min_length=length)["times"]))
            events = client.submit(request)
            ours.append(rate([time.perf_counter() for event in events if isinstance(event, Delta) and event.token_ids]))
    # The first round warms both up.
    ours, theirs = ours[1:], theirs[1:]
    ratio = statistics.median(mine / other for mine, other in zip(ours, theirs, strict=True))
    print(f"{DEFAULT_MODEL} int8, tokens/s: ours {spread(ours)}, genai {spread(theirs)}, ratio {ratio:.2f}")
