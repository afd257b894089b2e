"""Benchmarks SmolLM3-3B in 4 bits, a real model of Phi-3's size, against onnxruntime-genai and llama.cpp."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import psutil

from benchmarks.common import converted, evict_prompts, our_worker, passage_ids, token_times, tokens_per_second
from benchmarks.peers.programs import Peer, gguf, peer
from benchmarks.table import Row, comparison, interleaved
from engine import GeneratorParams
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.arguments import make_request

LARGE_MODEL = "HuggingFaceTB/SmolLM3-3B"
_NEW_TOKENS, _ROUNDS = 64, 5


def run() -> Iterator[Row]:
    folder, peaks = converted(LARGE_MODEL, "int4"), dict[str, int]()
    ids = passage_ids(folder)
    params = GeneratorParams("precise", max_new_tokens=_NEW_TOKENS, min_length=len(ids) + _NEW_TOKENS)

    def theirs(name: str, program: Peer) -> list[float]:
        result = program(ids=ids, count=_NEW_TOKENS, searches=[{"do_sample": False}])
        peaks[name] = result["peak_memory_bytes"]
        return list(result["times"])

    # Q4_0 is llama.cpp's fastest form on this processor, and Q4_K_M the one that people use.
    files = {f"llama.cpp {kind}": gguf(LARGE_MODEL, kind) for kind in ("Q4_0", "Q4_K_M")}
    with ExitStack() as stack:
        backend = stack.enter_context(our_worker(folder))
        peers = {"genai": stack.enter_context(peer("genai", folder))}
        peers |= {name: stack.enter_context(peer("llama", file)) for name, file in files.items()}

        def ours() -> list[float]:
            evict_prompts(backend)
            return token_times(backend, make_request(ids, params))

        mine, *others = interleaved(_ROUNDS, ours, *(partial(theirs, *one) for one in peers.items()), warm_up=False)
        [reply] = backend.host.current().submit(make_request(ids, params.replace(max_new_tokens=1))).result()
        assert reply.finished
        our_peak = reply.finished.peak_memory_bytes + psutil.Process().memory_info().rss
    for name, side in zip(peers, others, strict=True):
        rates, waits = ([[read(times) for times in runs] for runs in (mine, side)] for read in (tokens_per_second, min))
        yield comparison("Greedy tokens/s, SmolLM3-3B int4", rates[0], name, rates[1])
        yield comparison("The same, first token, s", waits[0], name, waits[1], less_is_better=True)
        memory = byte_size(our_peak), f"{name}: {byte_size(peaks[name])}", f"{our_peak / peaks[name]:.2f} of its memory"
        yield Row("The same, peak memory", *memory)
