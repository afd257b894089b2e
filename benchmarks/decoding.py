"""Benchmarks plain decoding: a cold 512-token prompt, and then 128 new tokens."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import numpy as np

from benchmarks.common import (
    TEXT_MODEL,
    THREADS,
    converted,
    evict_prompts,
    our_worker,
    passage_ids,
    token_times,
    tokens_per_second,
)
from benchmarks.peers.programs import Peer, built_by_genai, gguf, peer
from benchmarks.table import Row, comparison, interleaved
from engine import GeneratorParams
from engine.core.requests.arguments import make_request
from engine.sources.graph import inspect_graph
from playground.backend.shared import Backend

NEW_TOKENS = 128
ROUNDS = 7
_GREEDY = {"do_sample": False}
_NUCLEUS = {"do_sample": True, "top_k": 0, "top_p": 0.9, "temperature": 1.0}
# Keys and values of 32 layers, 5 heads and 64 channels, in float32.
_CACHE_BYTES_PER_TOKEN = 2 * 32 * 5 * 64 * 4


def _ours(backend: Backend, ids: list[int], search: Mapping[str, object], recorded: bool = True) -> list[float]:
    evict_prompts(backend)
    params = GeneratorParams("precise", max_new_tokens=NEW_TOKENS, min_length=len(ids) + NEW_TOKENS, **search)
    return token_times(backend, make_request(ids, params), recorded=recorded)


def _theirs(program: Peer, ids: list[int], search: Mapping[str, object]) -> list[float]:
    times: list[float] = program(ids=ids, count=NEW_TOKENS, searches=[search])["times"]
    return times


def _on_one_folder(backend: Backend, genai: Peer, ids: list[int]) -> list[Callable[[], list[float]]]:
    """Returns four runs on the same model folder: ours and genai's with greedy decoding, then both with top_p."""
    sides = partial(_ours, backend, ids), partial(_theirs, genai, ids)
    return [partial(side, search) for search in (_GREEDY, _NUCLEUS) for side in sides]


def _rows_on_one_folder(model: str, runs: Sequence[list[list[float]]]) -> Iterator[Row]:
    greedy, their_greedy, nucleus, their_nucleus = ([tokens_per_second(times) for times in side] for side in runs)
    yield comparison(f"Greedy tokens/s on one folder, {model}", greedy, "genai", their_greedy)
    yield comparison("The same, top_p 0.9 and no top_k", nucleus, "genai", their_nucleus)
    first, their_first = ([times[0] for times in side] for side in runs[:2])
    yield comparison(
        "The same, first token of a cold 512-token prompt, s", first, "genai", their_first, less_is_better=True
    )


def run() -> Iterator[Row]:
    folder = converted(TEXT_MODEL)
    ids = passage_ids(folder)
    with (
        our_worker(folder) as backend,
        peer("genai", folder) as genai,
        peer("genai", built_by_genai(TEXT_MODEL, "int8")) as genai_own,
        peer("llama", gguf(TEXT_MODEL)) as llama,
    ):
        unrecorded, *runs = interleaved(
            ROUNDS,
            partial(_ours, backend, ids, _GREEDY, recorded=False),
            *_on_one_folder(backend, genai, ids),
            *(partial(_theirs, program, ids, _GREEDY) for program in (genai_own, llama)),
        )
    yield from _rows_on_one_folder("SmolLM2-360M int8", runs[:4])
    greedy, first = [tokens_per_second(times) for times in runs[0]], [times[0] for times in runs[0]]
    for name, side in zip(("genai", "llama.cpp Q8_0"), runs[4:], strict=True):
        yield comparison(
            "Greedy tokens/s, each side's own 8 bits", greedy, name, [tokens_per_second(times) for times in side]
        )
        yield comparison("The same, first token, s", first, name, [times[0] for times in side], less_is_better=True)
    yield comparison(
        "Greedy tokens/s with everything recorded", greedy, "nothing recorded", list(map(tokens_per_second, unrecorded))
    )
    mean_cache_bytes = _CACHE_BYTES_PER_TOKEN * (len(ids) + NEW_TOKENS / 2)
    streamed = inspect_graph(folder / "model.onnx").quantised_bytes + mean_cache_bytes
    used, limit = streamed * median(greedy) / 1e9, read_bandwidth() / 1e9
    yield Row(
        "Weights and cache read while decoding, GB/s",
        f"{used:.1f}",
        f"a plain read: {limit:.1f}",
        f"{used / limit:.0%}",
    )


def read_bandwidth() -> float:
    """Returns the memory bandwidth in bytes per second, as each thread scans an array far larger than any cache."""
    arrays, best = [np.ones(100_000_000, np.int32) for _ in range(THREADS)], 0.0
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(7):
            began = time.perf_counter()
            list(pool.map(np.max, arrays))
            best = max(best, sum(array.nbytes for array in arrays) / (time.perf_counter() - began))
    return best
