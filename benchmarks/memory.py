"""Compares our peak memory with onnxruntime-genai's, and our estimate with the worker's real peak."""

import importlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import psutil
from PIL import Image

from benchmarks.common import TEXT_MODEL, converted, our_worker, passage_ids
from benchmarks.peers.programs import peer
from benchmarks.phi_shapes import long_prompt, phi_shaped_folder
from benchmarks.table import Row, comparison, interleaved
from engine import Finished, GeneratorParams, Started
from engine.core.parsing.typed_values import byte_size
from engine.core.requests.arguments import make_request
from engine.core.requests.request import Generate
from engine.sources.catalogue import DEFAULT_VISION_MODEL
from playground.chat.reply_task import PAGE_RECORDING

NEW_TOKENS = 16


class Run(NamedTuple):
    """The figures of one request. `all_bytes` is the worker's `peak` plus this process, which acts as the server."""

    estimate: int
    peak: int
    all_bytes: int
    first_token_seconds: float


def measure(folder: Path, request: Generate) -> Run:
    with our_worker(folder) as backend:
        model = backend.host.current()
        events = list(model.submit(replace(request, recording=PAGE_RECORDING)))
        worker = model.supervisor.worker
        assert worker
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        others = sum(process.memory_info().rss for process in family if process.pid != worker.pid)
    estimate = next(event.estimated_memory_bytes for event in events if isinstance(event, Started))
    result = next(event for event in events if isinstance(event, Finished))
    return Run(estimate, result.peak_memory_bytes, result.peak_memory_bytes + others, result.first_token_seconds)


def _estimate_row(title: str, run: Run) -> Row:
    error = run.estimate / run.peak - 1
    figures = byte_size(run.estimate), f"the real peak: {byte_size(run.peak)}", f"{error:+.0%}"
    return Row(f"Memory estimate, {title}", *figures)


def run() -> Iterator[Row]:
    importlib.import_module("playground.server.app")  # So that this process is as large as the real server.
    params = GeneratorParams("precise", max_new_tokens=NEW_TOKENS)
    text, vision = converted(TEXT_MODEL), converted(DEFAULT_VISION_MODEL)
    picture = Image.effect_mandelbrot((1600, 1200), (-2, -1.2, 1, 1.2), 50)
    for title, folder, request in (
        ("SmolLM2-360M, a short prompt", text, make_request("Why is the sky blue?", params)),
        ("SmolLM2-360M, 2,048 tokens", text, make_request(passage_ids(text) * 4, params)),
        ("SmolVLM-256M, a picture of 4 tiles", vision, make_request("What is this?", params, [picture])),
    ):
        yield _estimate_row(title, measure(folder, request))

    folder, ids = phi_shaped_folder(), long_prompt()

    def in_genai() -> Run:
        with peer("genai", folder) as genai:
            result = genai(ids=ids, count=NEW_TOKENS, searches=[{}])
        return Run(0, result["peak_memory_bytes"], result["peak_memory_bytes"], result["times"][0])

    ours, theirs = interleaved(2, lambda: measure(folder, make_request(ids, params)), in_genai, warm_up=False)
    title = "Phi-3-mini shapes, int4, 2,550 tokens"
    yield _estimate_row(title, ours[0])
    mine, other = (max(run.all_bytes for run in side) for side in (ours, theirs))
    figures = byte_size(mine), f"genai: {byte_size(other)}", f"{mine / other:.2f} of its memory"
    yield Row(f"Peak memory of all processes, {title}", *figures)
    our_waits, their_waits = ([run.first_token_seconds for run in side] for side in (ours, theirs))
    yield comparison(f"First token, {title}, s", our_waits, "genai", their_waits, less_is_better=True)
