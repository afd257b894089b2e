"""SmolLM2-360M in 8 bits: a cold 512-token prompt, and then 128 new tokens."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import numpy as np

from benchmarks.common import THREADS, converted, forget_prompt, our_worker, passage_ids, rate, token_times
from benchmarks.peers.programs import built_by_genai, gguf, peer
from benchmarks.table import Row, duel, interleaved
from engine import GeneratorParams
from engine.core.arguments import make_request
from engine.sources.catalogue import DEFAULT_MODEL
from engine.sources.graph import inspect_graph

NEW_TOKENS = 128
ROUNDS = 9
_GREEDY = {"do_sample": False}
_NUCLEUS = {"do_sample": True, "top_k": 0, "top_p": 0.9, "temperature": 1.0}
# Keys and values of 32 layers, 5 heads and 64 channels, in float32.
_CACHE_BYTES_PER_TOKEN = 2 * 32 * 5 * 64 * 4


def run() -> Iterator[Row]:
    folder = converted(DEFAULT_MODEL)
    ids = passage_ids(folder)
    with (
        our_worker(folder) as backend,
        peer("genai", folder) as genai,
        peer("genai", built_by_genai(DEFAULT_MODEL, "int8")) as genai_own,
        peer("llama", gguf(DEFAULT_MODEL)) as llama,
    ):

        def ours(search: dict[str, object], recorded: bool = True) -> list[float]:
            forget_prompt(backend)
            params = GeneratorParams("precise", max_new_tokens=NEW_TOKENS, min_length=len(ids) + NEW_TOKENS, **search)
            return token_times(backend, make_request(ids, params), recorded=recorded)

        runs = interleaved(
            ROUNDS,
            lambda: ours(dict(_GREEDY), recorded=False),
            lambda: genai(ids=ids, count=NEW_TOKENS, searches=[_GREEDY])["times"],
            lambda: ours(dict(_GREEDY)),
            lambda: genai_own(ids=ids, count=NEW_TOKENS, searches=[_GREEDY])["times"],
            lambda: llama(ids=ids, count=NEW_TOKENS)["times"],
            lambda: ours(dict(_NUCLEUS)),
            lambda: genai(ids=ids, count=NEW_TOKENS, searches=[_NUCLEUS])["times"],
        )
    bare, same, greedy, own, llamas, nucleus, their_nucleus = ([rate(times) for times in side] for side in runs)
    yield duel("Greedy tokens/s, same int8 folder", greedy, "genai", same, 1.0)
    yield duel("The same, top_p 0.9 and no top_k", nucleus, "genai", their_nucleus, 1.4)
    yield duel("Greedy tokens/s, each side's own 8 bits", greedy, "genai", own, 1.1)
    yield duel("The same", greedy, "llama.cpp Q8_0", llamas, 1.1)
    yield duel("Greedy tokens/s with everything recorded", greedy, "nothing recorded", bare, 0.95)
    first, *peers = ([times[0] for times in side] for side in runs[2:5])
    for name, seconds in zip(("genai", "llama.cpp Q8_0"), peers, strict=True):
        yield duel("First token, cold 512-token prompt, s", first, name, seconds, 1.1, less_is_better=True)
    streamed = inspect_graph(folder / "model.onnx").quantised_bytes + _CACHE_BYTES_PER_TOKEN * (
        len(ids) + NEW_TOKENS / 2
    )
    used, limit = streamed * median(greedy) / 1e9, read_bandwidth() / 1e9
    yield Row(
        "Weights and cache read while decoding, GB/s",
        f"{used:.1f}",
        f"a plain read: {limit:.1f}",
        f"{used / limit:.0%}",
    )


def read_bandwidth() -> float:
    """Bytes a second, when each thread scans an array far larger than any cache."""
    arrays, best = [np.ones(100_000_000, np.int32) for _ in range(THREADS)], 0.0
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(7):
            began = time.perf_counter()
            list(pool.map(np.max, arrays))
            best = max(best, sum(array.nbytes for array in arrays) / (time.perf_counter() - began))
    return best
