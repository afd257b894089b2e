"""Calibrates SmolLM3-3B, a real model of Phi-3's size, and measures the gain, the time and the memory."""

from collections.abc import Iterator

from benchmarks.accuracy import FOLDER
from benchmarks.large import LARGE_MODEL
from benchmarks.quality import Yardstick, measure_calibration
from benchmarks.table import Row


def run() -> Iterator[Row]:
    if not FOLDER.is_dir():
        yield Row("Calibrating SmolLM3-3B", "not measured: set ONNX_PLAYGROUND_DATASETS to a folder with gsm8k")
        return
    _, rows = measure_calibration(LARGE_MODEL, Yardstick(LARGE_MODEL))
    yield from rows
