"""Runs the benchmarks and prints their results as a Markdown table. Usage: python run.py bench [NAME...]"""

import argparse
import importlib
import os

from benchmarks.common import THREADS
from benchmarks.table import as_markdown
from engine.core.requests.origin import versions
from engine.runtime.machine import processor_name
from run import TOOLS

NAMES = (
    "speculation",
    "decoding",
    "large",
    "start",
    "clients",
    "scoring",
    "quality",
    "accuracy",
    "teaching",
    "thinking",
    "converting",
    "latency",
    "backend",
    "experiments",
    "page",
    "board",
    "scaling",
    "files",
    "memory",
    "soak",
)
# This one takes two hours by itself, and more memory and disk than any other.
_ONLY_BY_NAME = "large_calibration"


def main() -> None:
    parser = argparse.ArgumentParser()
    known = (*NAMES, _ONLY_BY_NAME)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(known)}; default: all but the last")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(known):
        parser.error(f"there is no benchmark called {unknown.pop()}; choose from {', '.join(known)}")
    os.environ["ONNX_PLAYGROUND_HOME"] = str(TOOLS / "benchmarks")
    runtime = [f"{name} {number}" for name, number in versions("onnxruntime", "onnxruntime-directml").items()]
    print(f"{processor_name()}, {THREADS} threads, {', '.join(runtime)}\n")
    print(as_markdown(["Work", "Ours", "Peer", "Result"]), as_markdown(["---"] * 4), sep="\n")
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(as_markdown(row), flush=True)


if __name__ == "__main__":
    main()
