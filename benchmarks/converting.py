"""Benchmarks the whole convert command on SmolLM2-360M and SmolLM3-3B, from safetensors already on disk."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil

from benchmarks.common import TEXT_MODEL, original
from benchmarks.large import LARGE_MODEL
from benchmarks.peers.programs import builder_command
from benchmarks.table import Row, comparison, interleaved
from run import ROOT


def our_command(repo: str, precision: str, out: Path) -> list[str]:
    return [sys.executable, str(ROOT / "app.py"), "convert", str(original(repo)), str(out), "--precision", precision]


def measure(arguments: list[str]) -> tuple[float, float]:
    """Runs a command, and returns its seconds and the peak megabytes of all its processes, sampled every 50 ms."""
    began, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(one.memory_info().rss for one in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    assert process.returncode == 0, arguments
    return time.perf_counter() - began, peak / 1e6


def _convert(command: Callable[[str, str, Path], list[str]], repo: str, precision: str) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return measure(command(repo, precision, Path(scratch, "out")))


def run() -> Iterator[Row]:
    for precision in ("int8", "int4"):
        sides = (partial(_convert, command, TEXT_MODEL, precision) for command in (our_command, builder_command))
        ours, theirs = interleaved(3, *sides, warm_up=False)
        for index, unit in enumerate(("s", "peak MB")):
            mine, other = ([result[index] for result in side] for side in (ours, theirs))
            yield comparison(
                f"Converting SmolLM2-360M to {precision}, {unit}", mine, "genai's builder", other, less_is_better=True
            )
    for precision in ("int8", "int4"):
        _, peak = _convert(our_command, LARGE_MODEL, precision)
        yield Row(f"Converting SmolLM3-3B to {precision}, peak MB", f"{peak:,.0f}")
