"""Peak memory against genai's, and our estimate against the worker's real peak."""

import importlib
from pathlib import Path

import psutil
from PIL import Image

from benchmarks.common import GenaiPeer, converted, our_worker, passage_ids
from benchmarks.phi_shapes import MAX_LENGTH, long_prompt, phi_shaped_folder
from engine import Finished, GeneratorParams, Started
from engine.folders.catalogue import DEFAULT_MODEL, DEFAULT_VISION_MODEL
from engine.model import make_request
from engine.request import Request
from engine.spelling import byte_size

NEW_TOKENS = 16


def measure(title: str, folder: Path, request: Request) -> tuple[int, float]:
    """The peak of all our processes, and the seconds to the first token."""
    with our_worker(folder) as client:
        events = list(client.submit(request))
        assert client.worker
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        others = sum(process.memory_info().rss for process in family if process.pid != client.worker.pid)
    estimate = next(event.estimated_memory_bytes for event in events if isinstance(event, Started))
    result = next(event for event in events if isinstance(event, Finished))
    peak = result.peak_memory_bytes
    print(f"{title}: worker {byte_size(peak)}, estimate {byte_size(estimate)} ({estimate / peak - 1:+.0%})", flush=True)
    return peak + others, result.first_token_seconds


def run() -> None:
    # So that this process weighs what the page's server does.
    importlib.import_module("playground.server")
    params = GeneratorParams("precise", max_new_tokens=NEW_TOKENS, max_length=MAX_LENGTH)
    text, vision = converted(DEFAULT_MODEL), converted(DEFAULT_VISION_MODEL)
    measure("SmolLM2-360M, a short prompt", text, make_request("Why is the sky blue?", params))
    measure("SmolLM2-360M, 2,048 tokens", text, make_request(passage_ids(text) * 4, params))
    picture = Image.effect_mandelbrot((1600, 1200), (-2, -1.2, 1, 1.2), 50)
    measure("SmolVLM-256M, a picture of 4 tiles", vision, make_request("What is this?", params, [picture]))

    folder, ids = phi_shaped_folder(), long_prompt()
    ours, our_seconds = measure("Phi-3-mini shapes, 2,550 tokens", folder, make_request(ids, params))
    with GenaiPeer(folder) as genai:
        result = genai.generate(ids, NEW_TOKENS, max_length=MAX_LENGTH)
    theirs, their_seconds = result["peak_memory_bytes"], result["times"][0]
    print(f"  all our processes {byte_size(ours)}, genai {byte_size(theirs)}, ratio {ours / theirs:.2f}")
    print(f"  first token: ours {our_seconds:.0f} s, genai {their_seconds:.0f} s, {their_seconds / our_seconds:.2f}x")
