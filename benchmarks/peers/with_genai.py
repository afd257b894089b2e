"""Runs jobs in onnxruntime-genai, one JSON line each, from stdin to stdout.

A job with `searches` gets the time of every token of one reply per search. A job with `prompts` gets their total time.
"""

import json
import os
import sys
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime_genai as og

from benchmarks.peers.peak_memory import peak_memory


def seconds_for(model: og.Model, prompts: list[list[int]], counts: list[int], rewinds: bool) -> float:
    """Times each prompt in turn, with its count of tokens. With `rewinds`, their common prefix is read once."""
    common = next(at for at, ids in enumerate(zip(*prompts, strict=False)) if len(set(ids)) > 1)
    params, longest = og.GeneratorParams(model), max(map(len, prompts)) + max(counts) + 1
    params.set_search_options(do_sample=False, max_length=longest, min_length=longest)
    began, generator = time.perf_counter(), None
    for ids, count in zip(prompts, counts, strict=True):
        if generator and rewinds:
            generator.rewind_to(common)
            generator.append_tokens(ids[common:])
        else:
            generator = og.Generator(model, params)
            generator.append_tokens(ids)
        for _ in range(count):
            generator.generate_next_token()
    return time.perf_counter() - began


def main(folder: str, threads: str) -> None:
    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": int(threads)}}}}))
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)
    for line in sys.stdin:
        job = json.loads(line)
        if "prompts" in job:
            print(json.dumps({"seconds": seconds_for(model, **job)}), flush=True)
            continue
        ids, count, times = job["ids"], job["count"], list[float]()
        began = time.perf_counter()
        for search in job["searches"]:
            params = og.GeneratorParams(model)
            params.set_search_options(**{"max_length": len(ids) + count, "min_length": len(ids) + count, **search})
            params.set_speculative_options(**job.get("speculative", {}))
            generator, stream = og.Generator(model, params), tokenizer.create_stream()
            prefill_began = time.perf_counter()
            generator.append_tokens(ids)
            # A generator's options are fixed, so each search prefills again. Only the first prefill is counted.
            began += time.perf_counter() - prefill_began if times else 0
            for _ in range(count):
                generator.generate_next_token()
                stream.decode(int(generator.get_next_tokens()[0]))
                times.append(time.perf_counter() - began)
            del generator
        print(json.dumps({"times": times, "peak_memory_bytes": peak_memory()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
