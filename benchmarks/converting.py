"""Benchmarks the whole convert command on SmolLM2-360M, from safetensors already on disk."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.common import original
from benchmarks.peers.programs import builder_command
from benchmarks.table import Row, comparison, interleaved
from engine.sources.catalogue import DEFAULT_MODEL
from run import ROOT


def our_command(repo: str, precision: str, out: Path) -> list[str]:
    return [sys.executable, str(ROOT / "app.py"), "convert", str(original(repo)), str(out), "--precision", precision]


def measure(command: Callable[[str, str, Path], list[str]], precision: str) -> tuple[float, float]:
    """Runs a conversion, and returns its seconds and its peak megabytes, sampled every 20 ms."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = command(DEFAULT_MODEL, precision, Path(scratch, "out"))
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        assert process.returncode == 0, arguments
        return time.perf_counter() - began, peak / 1e6


def run() -> Iterator[Row]:
    for precision in ("int8", "int4"):
        sides = (partial(measure, command, precision) for command in (our_command, builder_command))
        ours, theirs = interleaved(3, *sides, warm_up=False)
        for index, unit in enumerate(("s", "peak MB")):
            mine, other = ([result[index] for result in side] for side in (ours, theirs))
            yield comparison(
                f"Converting SmolLM2-360M to {precision}, {unit}", mine, "genai's builder", other, less_is_better=True
            )
