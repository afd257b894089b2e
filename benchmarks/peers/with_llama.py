"""Runs jobs in llama.cpp, one JSON line each: times a greedy reply, or saves the logits after each of the job's ids."""

import json
import sys
import time

import llama_cpp
import numpy as np

from benchmarks.peers.peak_memory import peak_memory


def main(path: str, threads: str) -> None:
    model = llama_cpp.Llama(
        path,
        n_ctx=1024,
        use_mmap=False,
        n_threads=int(threads),
        n_threads_batch=int(threads),
        flash_attn=True,
        verbose=False,
    )

    def logits_after(ids: list[int]) -> "np.ndarray":
        model.eval(ids)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(model.ctx, -1), [model.n_vocab()])

    for line in sys.stdin:
        job, times = json.loads(line), []
        model.reset()
        began, ids = time.perf_counter(), job["ids"]
        if "logits_file" in job:
            np.save(job["logits_file"], [logits_after([token]).copy() for token in ids])
        for _ in range(job.get("count", 0)):
            ids = [int(logits_after(ids).argmax())]
            model.detokenize(ids)
            times.append(time.perf_counter() - began)
        print(json.dumps({"times": times, "peak_memory_bytes": peak_memory()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
