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


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark called {unknown.pop()}; choose from {', '.join(NAMES)}")
    os.environ["ONNX_PLAYGROUND_HOME"] = str(TOOLS / "benchmarks")
    runtime = [f"{name} {number}" for name, number in versions("onnxruntime", "onnxruntime-directml").items()]
    print(f"{processor_name()}, {THREADS} threads, {', '.join(runtime)}\n")
    print(as_markdown(["Work", "Ours", "Peer", "Result"]), as_markdown(["---"] * 4), sep="\n")
    for name in names:
        for row in importlib.import_module(f"benchmarks.{name}").run():
            print(as_markdown(row), flush=True)


if __name__ == "__main__":
    main()
