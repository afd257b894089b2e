"""Runs a bundle's cases with its own Python, and prints each reply and its timing as a line of JSON.

This is a script for onnxruntime-genai's environment, so it imports nothing of the engine.
"""

import importlib
import json
import sys
import time
from pathlib import Path

MARK = "verified "


def peak_memory() -> int:
    if sys.platform == "win32":
        return int(importlib.import_module("psutil").Process().memory_info().peak_wset)
    if sys.platform == "linux":
        return int(Path("/proc/self/status").read_text(errors="replace").split("VmHWM:")[1].split()[0]) * 1024
    resource = importlib.import_module("resource")
    return int(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)


def main(bundle: Path) -> None:
    sys.path[0] = str(bundle / "python")
    program, tests = map(importlib.import_module, ("assistant", "test_cases"))
    began = time.perf_counter()
    assistant = program.Assistant()
    loaded = {"load_seconds": time.perf_counter() - began}
    for case in tests.load_cases():
        try:
            reply = vars(tests.run_case(assistant, case))
        except (RuntimeError, ValueError) as error:
            reply = {"error": str(error).strip().partition("\n")[0] or repr(error)}
        print(f"\n{MARK}{json.dumps({**reply, **loaded, 'peak_memory_bytes': peak_memory()})}", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
