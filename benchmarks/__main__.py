"""python run.py bench [NAME...]"""

import argparse
import importlib
import os
from importlib.metadata import packages_distributions, version

from benchmarks.common import THREADS
from engine.runtime.machine import processor
from run import TOOLS

NAMES = ("decoding", "quality", "memory")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; default: all")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()}; use {', '.join(NAMES)}")
    os.environ["ONNX_PLAYGROUND_HOME"] = str(TOOLS / "benchmarks")
    print(f"{processor()}, {THREADS} threads, onnxruntime {version(packages_distributions()['onnxruntime'][0])}")
    for name in names:
        print(f"\n## {name}", flush=True)
        importlib.import_module(f"benchmarks.{name}").run()


if __name__ == "__main__":
    main()
