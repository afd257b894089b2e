"""Answers each JSON line on stdin with the times of all tokens of one reply for each of its searches."""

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
        ids, count, times = job["ids"], job["count"], list[float]()
        began = time.perf_counter()
        for search in job["searches"]:
            params = og.GeneratorParams(model)
            params.set_search_options(**{"max_length": len(ids) + count, "min_length": len(ids) + count, **search})
            generator, stream = og.Generator(model, params), tokenizer.create_stream()
            reading = time.perf_counter()
            generator.append_tokens(ids)
            # Its options are fixed for a generator's life, so the prompt is read again. That time is not counted.
            began += time.perf_counter() - reading if times else 0
            for _ in range(count):
                generator.generate_next_token()
                stream.decode(int(generator.get_next_tokens()[0]))
                times.append(time.perf_counter() - began)
            del generator
        print(json.dumps({"times": times, "peak_memory_bytes": peak_memory()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
