"""Benchmarks how long the command line and the page take to start, with the model already converted."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.browser import chromium, open_page
from benchmarks.common import TEXT_MODEL, converted
from benchmarks.peers.programs import peer
from benchmarks.serving import served
from benchmarks.table import Row, comparison, interleaved, median_and_range
from run import ROOT

_PROMPT_TOKENS = 36  # The question below, in its chat template.


def run() -> Iterator[Row]:
    folder = converted(TEXT_MODEL)
    ours, theirs = interleaved(7, partial(_generate, folder), partial(_genai, folder))
    yield comparison(
        "From starting `generate` to its first token, s", ours, "a genai script", theirs, less_is_better=True
    )
    with chromium() as browser:
        [starts] = interleaved(5, partial(_page, browser, folder))
    for index, work in enumerate(("to its address", "to the loaded model in Chromium")):
        yield Row(f"From starting the page {work}, s", median_and_range([start[index] for start in starts]))


def _generate(folder: Path) -> float:
    flags = ["--model", str(folder), "--set", "max_new_tokens=2"]
    command, began = (
        [sys.executable, str(ROOT / "app.py"), "generate", *flags, "Why is the sky blue?"],
        time.perf_counter(),
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout and process.stdout.read(1)
        waited = time.perf_counter() - began
        process.communicate()
    return waited


def _genai(folder: Path) -> float:
    began = time.perf_counter()
    with peer("genai", folder) as genai:
        genai(ids=list(range(100, 100 + _PROMPT_TOKENS)), count=1, searches=[{}])
        return time.perf_counter() - began


def _page(browser: Browser, folder: Path) -> tuple[float, float]:
    began = time.perf_counter()
    with served(folder) as app:
        listening = time.perf_counter() - began
        with open_page(browser, app.url):
            return listening, time.perf_counter() - began
