"""Runs in the oracle environment. Answers each JSON line on stdin with one reply's tokens and timings."""

import json
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime_genai as og


def peak_memory() -> int | None:
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024 if status.exists() else None


def main(folder: str, threads: str) -> None:
    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": int(threads)}}}}))
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)
    for line in sys.stdin:
        job = json.loads(line)
        params = og.GeneratorParams(model)
        params.set_search_options(**{"max_length": len(job["ids"]) + job["count"], **job["search"]})
        began = time.perf_counter()
        generator, stream = og.Generator(model, params), tokenizer.create_stream()
        generator.append_tokens(job["ids"])
        tokens: list[int] = []
        times = []
        while len(tokens) < job["count"] and not generator.is_done():
            generator.generate_next_token()
            tokens.append(int(generator.get_next_tokens()[0]))
            stream.decode(tokens[-1])
            times.append(time.perf_counter() - began)
        del generator
        print(json.dumps({"token_ids": tokens, "times": times, "peak_memory_bytes": peak_memory()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
