"""From a command to its first use, with SmolLM2-360M converted and its files in the system's cache."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser, expect

from benchmarks.common import converted
from benchmarks.page import chromium
from benchmarks.serving import released_checkout, served
from benchmarks.table import Row, duel, interleaved
from engine.sources.catalogue import DEFAULT_MODEL
from run import ROOT

ROUNDS = 9


def run() -> Iterator[Row]:
    with released_checkout() as released:
        with chromium() as browser:
            now, then = interleaved(ROUNDS, *(partial(_usable_page, browser, tree) for tree in (ROOT, released)))
        yield duel("A warm start to a page with its model loaded, s", now, "release 1", then, less_is_better=True)
        now, then = interleaved(ROUNDS, *(partial(_first_token, tree) for tree in (ROOT, released)))
        yield duel("The command `generate` to its first token, s", now, "release 1", then, less_is_better=True)


def _usable_page(browser: Browser, checkout: Path) -> float:
    folder, began = converted(DEFAULT_MODEL), time.perf_counter()
    with served(folder, checkout) as app, browser.new_page(viewport={"width": 1366, "height": 768}) as page:
        page.goto(app.url)
        page.wait_for_function("/context 0/.test(document.body.innerText)", polling=50)
        seconds = time.perf_counter() - began
        expect(page.locator("textarea:visible").last).to_be_editable()
        return seconds


def _first_token(checkout: Path) -> float:
    flags = [f"--model={converted(DEFAULT_MODEL)}", "--set=max_new_tokens=2", "Why is the sky blue?"]
    command = [sys.executable, str(checkout / "app.py"), "generate", *flags]
    with tempfile.TemporaryDirectory() as home:
        environment, began = {**os.environ, "ONNX_PLAYGROUND_HOME": home}, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment) as process:
            assert process.stdout and process.stdout.read(1)
            return time.perf_counter() - began
